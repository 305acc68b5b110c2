//go:build linux

package logs

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"strings"
	"testing"

	"github.com/postern/postern/internal/test/e2e"
)

const (
	bearerGet = `curl -sS -H "Authorization: Bearer $API_KEY" `
	onlyV1    = `paths = ["/v1/**"]`
)

// A refusedRequest is a request that its own host's rules leave out.
type refusedRequest struct {
	rules, curl string
	subject     string // as the page shows it
	wantsKey    bool
}

// newRefusedRequest draws the rules for one host, and a request that they refuse.
func newRefusedRequest(w *e2e.World, random *rand.Rand, n int) refusedRequest {
	pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	host, variable := fmt.Sprintf("h%d.test", n), fmt.Sprintf("KEY%d", n)
	scope := fmt.Sprintf("hosts = [%q]\nmethods = [\"GET\"]\npaths = [\"/v1/**\"]\n", host)
	addresses := ""
	if random.IntN(3) == 0 {
		w.Net.Name(host, "10.0.0.1")
		addresses = "addresses = [\"10.0.0.0/24\"]\n"
	}
	allow := fmt.Sprintf("allow %q {\n%s%s}\n", host, scope, addresses)
	keyed := func(label, more string) string {
		return fmt.Sprintf("credential %q {\n%senv = %q\nsecret = env(\"API_KEY\")\n%s}\n", label, scope, variable, more)
	}
	c := refusedRequest{wantsKey: true}
	sends := pick("", `-H "Authorization: Bearer $`+variable+`"`, `-H "X-Stray: $`+variable+`"`)
	switch random.IntN(5) {
	case 0:
		c.rules, c.wantsKey, sends = allow, false, ""
	case 1:
		c.rules = keyed(host, addresses+pick("", "optional = true\n", "query = \"key\"\n"))
	case 2:
		c.rules = allow + keyed("it's "+host, "inject_only = true\n")
	case 3:
		c.rules = keyed(host+" a", addresses+"optional = true\n") + keyed(host+" b", addresses)
	case 4:
		c.rules = keyed(host, addresses) + fmt.Sprintf("credential \"another at %s\" {\n%senv = \"OTHER\"\nsecret = env(\"OTHER\")\n}\n", host, scope)
		sends = `-H "Authorization: Bearer $` + variable + `"`
	}
	method := pick("GET", "GET", "POST", "PUT", "DELETE", "PROPFIND")
	path := pick("/", "/v2/", "/v2/a:b", "/v2/@scope%2Fname", "/v2/a%20b,c=d", "/v2/%2A", "/V1/x", "/v2/caf%C3%A9")
	c.subject = fmt.Sprintf("%s %s:443%s", method, host, path)
	more := pick("", "", "-H X-HTTP-Method-Override:PATCH")
	if method == "GET" && more == "" {
		more, c.subject = "--http1.1 -H Connection:Upgrade -H Upgrade:websocket", c.subject+" (WebSocket)"
	}
	c.curl = fmt.Sprintf("curl -sS -X %s %s %s 'https://%s%s'", method, sends, more, host, path)
	w.Net.Mux.HandleFunc(host+"/", func(rw http.ResponseWriter, r *http.Request) {
		fmt.Fprint(rw, "served, with the key: ", strings.Contains(fmt.Sprint(r.Header, r.URL), e2e.Key))
	})
	return c
}

// TestEveryRemedyMakesItsRequestSucceed takes each remedy from one of the places that offer it.
func TestEveryRemedyMakesItsRequestSucceed(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	w.Env = append(w.Env, "API_KEY="+e2e.Key, "OTHER=made-up-other-key")
	random := rand.New(rand.NewPCG(1, 2))
	var cases []refusedRequest
	var rules strings.Builder
	for n := range 36 {
		cases = append(cases, newRefusedRequest(w, random, n))
		rules.WriteString(cases[n].rules)
	}
	w.Policy(rules.String())
	r, page := w.StartShell(), startUI(w).enter()
	for n, c := range cases {
		refusal := r.Do(c.curl).Says("postern: blocked")
		switch n % 3 {
		case 0:
			w.PrintedRemedy(refusal).Omits("warning", "note:")
		case 1:
			_, remedy, _ := strings.Cut(refusal.Stdout, "postern allow ")
			w.Postern("log", "--blocked").Says("postern allow " + strings.TrimSpace(remedy))
			w.PrintedRemedy(refusal)
		case 2:
			if _, problem := uiCall[struct{}](page, "allow", page.offerFor(c.subject)); problem != "" {
				t.Fatal(problem)
			}
			page.block(c.subject, "mended")
		}
		if got, want := r.Do(c.curl).Stdout, fmt.Sprint("served, with the key: ", c.wantsKey); strings.TrimSpace(got) != want {
			t.Errorf("%s\nafter the remedy in\n%sgets %s\nunder\n%s", c.curl, refusal.Stdout, got, c.rules)
		}
	}
	page.stop()
}

func TestNoCommandIsOfferedThatWouldNotHelp(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	w.Env = append(w.Env, "API_KEY="+e2e.Key)
	w.AdminPolicy(e2e.Credential("theirs", "corp.test", onlyV1))
	w.Policy(e2e.Credential("api", "api.test", onlyV1) + e2e.Credential("forge", "git.test", `git { repositories = ["acme/app"] }`))
	r := w.StartShell()
	for args, want := range map[string]string{
		"https://corp.test/v2":                "an admin must change credential.theirs",
		"https://git.test/other":              "change credential.forge",
		"-X TRACE https://api.test/v1/a":      "change credential.api",
		"http://api.test/v2":                  "use https",
		"-X get https://api.test/v2":          "blocked",
		"-X GTE https://api.test/v2":          "blocked",
		"--path-as-is https://api.test/%2e/a": "blocked",
	} {
		r.Do(bearerGet + args).Says(want).Omits("postern allow")
	}
	r.Do(bearerGet + "https://api.test/v2").Says("postern allow")

	w.Postern("allow", "corp.test", "--credential", "theirs").Says("only an admin can widen it")
	r.Do(bearerGet + "https://corp.test/v2 https://corp.test/v1/a")
	w.WantKeySentTo("GET corp.test/v1/a")
}
