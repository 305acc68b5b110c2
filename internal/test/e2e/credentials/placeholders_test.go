//go:build linux

package credentials

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/test/e2e"
)

const inspected = "allow \"docs\" {\nhosts = [\"docs.test\"]\ninspect = true\n}"

func TestOneCredentialServesAnAPIAndGit(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		w.ServeGit()
		// As on GitHub, git's paths take nothing but Basic.
		w.Net.Mux.HandleFunc("/private/", func(rw http.ResponseWriter, r *http.Request) {
			if _, password, _ := r.BasicAuth(); password != e2e.Key {
				rw.Header().Set("Www-Authenticate", "Basic")
				rw.WriteHeader(http.StatusUnauthorized)
				return
			}
			r.URL.Path = strings.Replace(r.URL.Path, "/private/", "/git/", 1)
			w.Net.Mux.ServeHTTP(rw, r)
		})
		w.Env = append(w.Env, "API_KEY="+e2e.Key)
		const clone = "git clone -q https://forge.test/private/repo.git /tmp/r && cat /tmp/r/file; "
		w.Policy(e2e.Credential("forge", "forge.test", ""))
		w.Inside(clone).Omits("content")

		for _, home := range []string{"private", "ephemeral"} {
			w.Policy(`filesystem { home = "` + home + "\" }\n" + e2e.Credential("forge", "forge.test", `placeholder = "ghp_{alnum:36}"
				files = { "~/.netrc" = "machine forge.test login x-access-token password {placeholder}\n" }`))
			// Two runs at once share a home, and each has its own file.
			other := w.Start(w.Sandboxed("echo ready; read _; " + clone))
			other.Expect("ready")
			w.Inside(clone + `echo $API_KEY | grep -Ec '^ghp_[A-Za-z0-9]{36}$'; curl -sS -H "Authorization: token $API_KEY" https://forge.test/user`).
				Prints("content\n1\nhello from forge.test")
			if got := w.LastHeader("Authorization"); got != "Bearer "+e2e.Key {
				w.Errorf("the API got %q", got)
			}
			other.Proceed()
			other.Wait().Prints("content")
		}
		w.Outside("grep -rs ghp_ ~/.local/state/postern/workspaces/*/home ~/.netrc").Prints("")
	})
}

func TestAKeyInTheURL(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		w.Env = append(w.Env, "API_KEY="+e2e.Key)
		w.Net.Mux.HandleFunc("/page", func(rw http.ResponseWriter, r *http.Request) {
			http.Redirect(rw, r, "/next?"+r.URL.RawQuery, http.StatusFound)
		})
		w.Policy(e2e.Credential("api", "api.test", `query = "key"`))
		w.Inside(marked(`curl -sSiL "https://api.test/page?key=$API_KEY&n=1"`)).Says("/next?n=1&key=MARK", "hello").Omits(e2e.Key)
		w.Postern("log", "--json").Omits(e2e.Key)
		w.Policy(e2e.Credential("api", "api.test", "path_format = \"/bot{secret}/\"\npaths = [\"/bot*/send\"]"))
		w.Inside(`curl -sS https://api.test/bot$API_KEY/send https://api.test/bottheirs/send`).Says("hello", "path holds a key that is not postern's")
		w.Postern("log", "--json").Omits(e2e.Key)
		w.WantKeySentTo("GET api.test/page?n=1&key="+e2e.Key, "GET api.test/next?n=1&key="+e2e.Key, "GET api.test/bot"+e2e.Key+"/send")
	})
}

func TestAPlaceholderOnItsWayElsewhere(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		w.Env = append(w.Env, "API_KEY="+e2e.Key)
		w.Policy(e2e.Credential("api", "api.test", "") + inspected)
		for _, args := range []string{
			`-H "X-Note: see $API_KEY" https://docs.test/`, `-u me:$API_KEY https://docs.test/`,
			`https://docs.test/$API_KEY`, `"http://docs.test/?k=$(echo $API_KEY | sed s/-/%2d/g)"`,
		} {
			w.Inside("curl -sS " + args).Says("holds the placeholder of credential.api")
			w.WantLogged(audit.Event{Decision: audit.Deny, Reason: audit.Leak, Rule: "credential.api"})
		}
		w.WantNoPackets()
		// An agent tells its model what it has seen.
		w.Inside(`curl -sS -H "X-Note: see nothing" -d "$API_KEY" https://docs.test/`).Prints("hello from docs.test")
	})
}

func TestAPlaceholderOutlastsItsSecret(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		const old = "sk-made-up-old-one"
		w.Net.Mux.HandleFunc("/strict", func(rw http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			if r.Header.Get("Authorization") != "Bearer "+e2e.Key {
				rw.WriteHeader(http.StatusUnauthorized)
			}
			fmt.Fprintf(rw, "%s, once with %s\n", body, old)
		})
		w.Write("~/keys/api", old)
		w.Policy(strings.Replace(e2e.Credential("api", "api.test", ""), `env("API_KEY")`, `command("cat", "~/keys/api")`, 1))
		const curl = `curl -sSf -H "Authorization: Bearer $API_KEY" `
		p := w.Start(w.Sandboxed(curl + "https://api.test/; read _; " + marked(curl+"-d twice https://api.test/strict")))
		p.Expect("hello from api.test")
		w.Write("~/keys/api", e2e.Key)
		p.Proceed()
		p.Wait().Prints("twice, once with MARK")
		if n := len(w.Net.Requests()); n != 3 {
			w.Errorf("%d requests arrived", n)
		}
	})
}

func TestRates(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		w.Env = append(w.Env, "API_KEY="+e2e.Key)
		w.Policy(e2e.Credential("api", "api.test", `rate = "3/h"`) + "allow \"docs\" {\nhosts = [\"docs.test\"]\nrate = \"2/d\"\n}")
		r := w.Inside(`curl -sSi -Z "https://{api,docs}.test/[1-9]"`, "--allow", "api.test").Says(" 429", "retry-after: ", "credential.api allows 3 requests in 1h")
		r.Check(strings.Count(r.Stdout, "hello") == 5 && len(w.RequestsWithKey()) == 3, "three and two requests")
		w.WantLogged(audit.Event{Decision: audit.Deny, Reason: audit.Rate, Rule: "allow.docs"})

		// A credential that allows nothing gets no way round the rate of one that does.
		w.Policy(e2e.Credential("api", "api.test", `rate = "1/h"`) + strings.Replace(e2e.Credential("more", "api.test", "inject_only = true"), `env = "API_KEY"`, `env = "MORE"`, 1))
		w.Inside(`curl -sS -H "Authorization: $MORE" "https://api.test/[1-3]" | grep -c hello`).Prints("1")
	})
}
