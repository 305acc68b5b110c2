//go:build linux

package e2e

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/postern/postern/audit"
)

func TestFollowedRedirects(t *testing.T) {
	eachUser(t, func(w *world) {
		for path, to := range map[string]string{
			"/get":     "https://storage.test/b/it's%7Ea%2fb[1]?sig=1%2B2#part",
			"/chain":   "https://hop.test/hop",
			"/hop":     "//storage.test/end",
			"/space":   "https://storage.test/?name=a b",
			"/plain":   "http://plain.test/",
			"/denied":  "https://denied.test/",
			"/private": "https://private.test/",
			"/local":   "https://localhost:9/",
			"/keyed":   "https://api.test/admin",
		} {
			w.net.Mux.Handle(path, http.RedirectHandler(to, http.StatusTemporaryRedirect))
		}
		w.net.Name("private.test", "10.0.0.7")
		w.env = append(w.env, "API_KEY="+key)
		rules := credential("api", "api.test", `paths = ["/v1/**"]`) + `deny "no" { hosts = ["denied.test"] }
			allow "registry" {
			hosts = ["registry.test"]
			addresses = ["10.0.0.0/8"]
			`
		w.policy(rules + "inspect = true\n}")
		w.inside("curl -gsSL https://registry.test/get").fails().says("blocked storage.test:443")

		w.policy(rules + "follow_redirects = true\n}")
		const exact = "\"https://storage.test/b/it's%7Ea%2fb[1]?sig=1%2B2\""
		for _, script := range []string{
			"curl -gsS " + exact,
			"curl -sSL -d x https://registry.test/get",
			"curl -sSL https://registry.test/plain",
			"curl -sSL https://registry.test/denied",
			"curl -sSL https://registry.test/private",
			"curl -sSL --noproxy '' https://registry.test/local",
			"curl -sS https://registry.test/get; for u in /b/other " + `"/b/it's~a/b[1]?sig=1%2B2" "/b/it's~a%2fb[1]?sig=1+2" "/b/it's~a%2fb[1]?sig=1%2B2&x"` +
				"; do curl -gsS https://storage.test$u; done; for o in -XPUT '-XGET -dx' -HX-HTTP-Method:PUT '--http1.1 -HUpgrade:websocket'; do curl -gsS $o " + exact + "; done",
		} {
			w.inside(script).says("blocked").omits("hello")
		}
		if slices.ContainsFunc(w.net.Questions(), func(name string) bool { return name != "registry.test" && name != "private.test" }) {
			w.Errorf("DNS was asked about %q", w.net.Questions())
		}

		for _, prefix := range []string{"", noProxy} {
			w.inside(prefix + "curl -gsSL https://registry.test/get https://registry.test/chain").
				prints("hello from storage.test\nhello from storage.test").omits("postern:")
			w.logged(audit.Event{Kind: audit.HTTP, Host: "storage.test", Decision: audit.Allow, Reason: audit.Redirect, Rule: "allow.registry"})
			w.inside(prefix + "curl -sSI https://registry.test/get; curl -gsS " + strings.Replace(exact, "'s%7Ea%2fb[1]", "%27s~a%2Fb%5B1%5D", 1)).says("hello")
		}
		w.inside("curl -sSL https://registry.test/space").prints("hello from storage.test")
		w.inside("curl -sSL https://registry.test/keyed").prints("hello from api.test")
		w.wantKeyed()
	})
}
