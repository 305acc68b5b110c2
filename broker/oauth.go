package broker

import "github.com/postern/postern/internal/credential/oauth"

func newOAuth(h *holder) scheme {
	client := oauth.NewClient(h.Credential, h.broker.places)
	client.Shared = h.broker.shared
	return &placer{holder: h, supplier: oauth.NewKeeper(client, h.note)}
}
