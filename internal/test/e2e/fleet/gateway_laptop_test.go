//go:build linux

package fleet

import (
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/test/e2e"
)

func TestLaptopGoesThroughGateway(t *testing.T) {
	const companySecret = "the-companys-own-secret"
	e2e.EachUser(t, func(laptop *e2e.World) {
		server := e2e.WorldOn(laptop.Net, laptop.TB, laptop.Root)
		makeCA(server)
		clientCert(server, "laptop")
		token := newIssuer(server).token(map[string]any{"sub": "runner"})
		server.Env = append(server.Env, "COMPANY_KEY="+companySecret)
		server.Policy(forEveryClient + keyFor("COMPANY_KEY") + byCertificate("laptop", "") + byToken("runner", "") + `
			deny "paste" {
				hosts  = ["paste.test"]
				reason = "Code stays in the company."
			}`)
		server.Net.Mux.HandleFunc("/whoami", func(rw http.ResponseWriter, r *http.Request) {
			key := r.Header.Get("Authorization")
			fmt.Fprintf(rw, "known=%t %s\n", key == "Bearer "+companySecret, key)
		})
		g := newGateway(server)
		for _, name := range []string{"ca/identity.pem", "ca/inspection.pem", "keys/laptop.pem", "keys/laptop.key"} {
			laptop.Write("~/corp/"+name, server.Read("~/"+name))
		}
		laptop.Write("~/corp/token", token)
		through := func(login string) {
			laptop.Policy(fmt.Sprintf(`
				allow "work" { hosts = ["api.test", "open.test", "paste.test"] }
				filesystem { read = ["~/corp"] }
				environment { pass = ["*"] }
				upstream {
					proxy         = "https://%s"
					proxy_ca_file = "~/corp/ca/identity.pem"
					ca_files      = ["~/corp/ca/inspection.pem"]
					%s
				}`, g.addr, login))
		}
		const key = "PRIVATE KEY"
		laptop.Env = append(laptop.Env, "GATEWAY_TOKEN="+token)
		for _, way := range []struct{ login, look, hidden, shown string }{
			{"certificate = \"~/corp/keys/laptop.pem\"\nkey = file(\"~/corp/keys/laptop.key\")", "cat ~/corp/keys/laptop.key ~/corp/token", key, token},
			{`token = file("~/corp/token")`, "cat ~/corp/keys/laptop.key ~/corp/token", token, key},
			{`token = env("GATEWAY_TOKEN")`, "env; cat ~/corp/keys/laptop.key", token, key},
		} {
			through(way.login)
			laptop.Inside("curl -sS https://api.test/whoami http://open.test/; "+e2e.NoProxy+"curl -sS https://open.test/ && "+way.look+"; true").
				Says("known=true", "hello from open.test\nhello from open.test", way.shown).Omits(companySecret, way.hidden)
		}

		const refusal = "refuses it: deny.paste forbids it: Code stays in the company."
		laptop.Inside("curl -sS https://paste.test/").Fails().Says("403", "blocked paste.test:443: the gateway "+g.addr+" "+refusal).Omits("no_proxy")
		laptop.WantLogged(audit.Event{Decision: audit.Deny, Host: "paste.test", Reason: audit.Upstream})
		laptop.Inside("curl -s http://paste.test/", "--quiet").Says(refusal)
		laptop.Write("~/corp/token", "not-a-token-at-all")
		through(`token = file("~/corp/token")`)
		laptop.Inside("curl -sS https://open.test/").Fails().Says("does not know this machine: the token is not a JWT").Omits("not-a-token-at-all")

		// The root for inspection, which the laptop trusts for every host, can't vouch for the gateway.
		laptop.Write("~/corp/token", token)
		laptop.Write("~/corp/ca/inspection.pem", server.Read("~/ca/identity.pem"))
		laptop.Write("~/corp/ca/identity.pem", server.Read("~/ca/inspection.pem"))
		laptop.Inside("curl -sS https://open.test/").Fails().Says("certificate signed by unknown authority")

		for _, path := range laptop.ListFiles(laptop.Dir) {
			if text, _ := os.ReadFile(path); strings.Contains(string(text), companySecret) {
				laptop.Errorf("%s has the company's secret", path)
			}
		}
		g.stop().Succeeds()
	})
}
