//go:build linux

package fleet

import (
	"testing"

	"github.com/postern/postern/internal/test/e2e"
)

func TestGatewayShutsOutExcludedClients(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	makeCA(w)
	issuer := newIssuer(w)
	w.Policy(forEveryClient + `
		client "laptops" {
			certificate {
				names = ["!laptop-eve", "laptop-*"]
				uris  = ["spiffe://corp/*", "!spiffe://corp/old/*"]
			}
		}
		client "jobs" {
			oidc {
				issuer   = "` + tokenIssuerURL + `"
				audience = "postern"
				subjects = ["job:*", "!job:fork-*"]
			}
		}`)
	g := newGateway(w)
	asJob := func(subject string) string {
		return "--proxy-user x:" + issuer.token(map[string]any{"sub": subject}) + " "
	}
	for _, identity := range []string{clientCert(w, "laptop-bob"), clientCert(w, "new", "--uri", "spiffe://corp/new/1"), asJob("job:main")} {
		g.curl(identity + "http://open.test/").Prints("hello from open.test")
	}
	for _, identity := range []string{
		clientCert(w, "laptop-eve", "--uri", "spiffe://corp/new/2"), clientCert(w, "laptop-old", "--uri", "spiffe://corp/old/1"), asJob("job:fork-7"),
	} {
		g.curl(identity + "http://open.test/").Says("no client block matches")
	}
	g.stop().Succeeds()
}
