//go:build linux

package e2e

import (
	"fmt"
	"testing"
)

func TestGatewayShutsOutExcludedClients(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	w.makeCA()
	issuer := w.newIssuer()
	w.policy(forEveryClient + `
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
	g := w.gateway()
	asJob := func(subject string) string {
		return "--proxy-user x:" + issuer.token(map[string]any{"sub": subject}) + " "
	}
	for _, identity := range []string{w.clientCert("laptop-bob"), w.clientCert("new", "--uri", "spiffe://corp/new/1"), asJob("job:main")} {
		g.curl(identity + "http://open.test/").prints("hello from open.test")
	}
	for _, identity := range []string{
		w.clientCert("laptop-eve", "--uri", "spiffe://corp/new/2"), w.clientCert("laptop-old", "--uri", "spiffe://corp/old/1"), asJob("job:fork-7"),
	} {
		g.curl(identity + "http://open.test/").says("no client block matches")
	}
	g.stop().succeeds()
}

func TestExceptionThatWouldDoNothingIsAMistake(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	const noExceptions, nobody = `takes no exceptions with "!"`, "excludes nobody"
	oidc := "client \"c\" {\noidc {\nissuer = \"https://i.test\"\naudience = \"a\"\nclaims = { ref = \"%smain\" }\n}\n}"
	for text, want := range map[string]string{
		`allow "a" { hosts = [".a.test", "%sb.test"] }`:                             noExceptions,
		clusterRule("allow", `methods = ["GET", "%sPOST"]`):                         noExceptions,
		clusterRule("allow", `paths = ["/a/**", "%s/a/admin"]`):                     noExceptions,
		clusterRule("allow", `mcp { tools = ["*", "%sdelete"] }`):                   noExceptions,
		clusterRule("allow", `git { repositories = ["acme/*", "%sacme/payroll"] }`): noExceptions,
		`environment { pass = ["AWS_*", "%sAWS_PROFILE"] }`:                         noExceptions,
		`commands { allow = ["git *", "%sgit push"] }`:                              noExceptions,
		"client \"c\" {\npeer { users = [\"%sroot\"] }\n}":                          noExceptions,
		oidc: noExceptions,
		"client \"c\" {\ncertificate { names = [\"laptop-*\", \"%slaptp-eve\"] }\n}": nobody,
		"client \"c\" {\ncertificate { names = [\"%slaptop-*\"] }\n}":                nobody,
	} {
		w.policy(fmt.Sprintf(text, "!"))
		w.postern("check").exits(1).says(want)
		w.policy(fmt.Sprintf(text, ""))
		w.postern("check").succeeds()
	}
}
