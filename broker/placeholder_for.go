package broker

import "github.com/postern/postern/policy"

// PlaceholderFor returns what a client should be given in place of a source's secret.
// It is empty unless a credential sends that secret as it is.
func (b *Broker) PlaceholderFor(source policy.SecretSource) string {
	for _, h := range b.holders {
		if h.Secret.String() == source.String() {
			return h.placeholder
		}
	}
	return ""
}
