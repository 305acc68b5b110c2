//go:build linux

package e2e

import (
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/postern/postern/audit"
)

func TestLaptopGoesThroughGateway(t *testing.T) {
	const companySecret = "the-companys-own-secret"
	eachUser(t, func(laptop *world) {
		server := worldOn(laptop.net, laptop.TB, laptop.root)
		server.makeCA()
		server.clientCert("laptop")
		token := server.newIssuer().token(map[string]any{"sub": "runner"})
		server.env = append(server.env, "COMPANY_KEY="+companySecret)
		server.policy(forEveryClient + keyFor("COMPANY_KEY") + byCertificate("laptop", "") + byToken("runner", "") + `
			deny "paste" {
				hosts  = ["paste.test"]
				reason = "Code stays in the company."
			}`)
		server.net.Mux.HandleFunc("/whoami", func(rw http.ResponseWriter, r *http.Request) {
			key := r.Header.Get("Authorization")
			fmt.Fprintf(rw, "known=%t %s\n", key == "Bearer "+companySecret, key)
		})
		g := server.gateway()
		for _, name := range []string{"ca/identity.pem", "ca/inspection.pem", "keys/laptop.pem", "keys/laptop.key"} {
			laptop.write("~/corp/"+name, server.read("~/"+name))
		}
		laptop.write("~/corp/token", token)
		through := func(login string) {
			laptop.policy(fmt.Sprintf(`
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
		laptop.env = append(laptop.env, "GATEWAY_TOKEN="+token)
		for _, way := range []struct{ login, look, hidden, shown string }{
			{"certificate = \"~/corp/keys/laptop.pem\"\nkey = file(\"~/corp/keys/laptop.key\")", "cat ~/corp/keys/laptop.key ~/corp/token", key, token},
			{`token = file("~/corp/token")`, "cat ~/corp/keys/laptop.key ~/corp/token", token, key},
			{`token = env("GATEWAY_TOKEN")`, "env; cat ~/corp/keys/laptop.key", token, key},
		} {
			through(way.login)
			laptop.inside("curl -sS https://api.test/whoami http://open.test/; "+noProxy+"curl -sS https://open.test/ && "+way.look+"; true").
				says("known=true", "hello from open.test\nhello from open.test", way.shown).omits(companySecret, way.hidden)
		}

		const refusal = "refuses it: deny.paste forbids it: Code stays in the company."
		laptop.inside("curl -sS https://paste.test/").fails().says("403", "blocked paste.test:443: the gateway "+g.addr+" "+refusal).omits("no_proxy")
		laptop.logged(audit.Event{Decision: audit.Deny, Host: "paste.test", Reason: audit.Upstream})
		laptop.inside("curl -s http://paste.test/", "--quiet").says(refusal)
		laptop.write("~/corp/token", "not-a-token-at-all")
		through(`token = file("~/corp/token")`)
		laptop.inside("curl -sS https://open.test/").fails().says("does not know this machine: the token is not a JWT").omits("not-a-token-at-all")

		// The root for inspection, which the laptop trusts for every host, can't vouch for the gateway.
		laptop.write("~/corp/token", token)
		laptop.write("~/corp/ca/inspection.pem", server.read("~/ca/identity.pem"))
		laptop.write("~/corp/ca/identity.pem", server.read("~/ca/inspection.pem"))
		laptop.inside("curl -sS https://open.test/").fails().says("certificate signed by unknown authority")

		for _, path := range laptop.tree(laptop.dir) {
			if text, _ := os.ReadFile(path); strings.Contains(string(text), companySecret) {
				laptop.Errorf("%s has the company's secret", path)
			}
		}
		g.stop().succeeds()
	})
}
