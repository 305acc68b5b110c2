package broker

import "github.com/postern/postern/internal/credential/oauth"

func newOAuth(c *credential) injector {
	return newTokenInjector(c, oauth.NewKeeper(oauth.NewClient(c.Credential, c.places, c.broker.config.Tokens), c.recordToken))
}
