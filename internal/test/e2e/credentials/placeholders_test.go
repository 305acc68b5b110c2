//go:build linux

package e2e

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/postern/postern/audit"
)

func TestOneCredentialServesAnAPIAndGit(t *testing.T) {
	eachUser(t, func(w *world) {
		w.serveGit()
		// As on GitHub, git's paths take nothing but Basic.
		w.net.Mux.HandleFunc("/private/", func(rw http.ResponseWriter, r *http.Request) {
			if _, password, _ := r.BasicAuth(); password != key {
				rw.Header().Set("Www-Authenticate", "Basic")
				rw.WriteHeader(http.StatusUnauthorized)
				return
			}
			r.URL.Path = strings.Replace(r.URL.Path, "/private/", "/git/", 1)
			w.net.Mux.ServeHTTP(rw, r)
		})
		w.env = append(w.env, "API_KEY="+key)
		const clone = "git clone -q https://forge.test/private/repo.git /tmp/r && cat /tmp/r/file; "
		w.policy(credential("forge", "forge.test", ""))
		w.inside(clone).omits("content")

		for _, home := range []string{"private", "ephemeral"} {
			w.policy(`filesystem { home = "` + home + "\" }\n" + credential("forge", "forge.test", `placeholder = "ghp_{alnum:36}"
				files = { "~/.netrc" = "machine forge.test login x-access-token password {placeholder}\n" }`))
			// Two runs at once share a home, and each has its own file.
			other := w.start(w.sandboxed("echo ready; read _; " + clone))
			other.expect("ready")
			w.inside(clone + `echo $API_KEY | grep -Ec '^ghp_[A-Za-z0-9]{36}$'; curl -sS -H "Authorization: token $API_KEY" https://forge.test/user`).
				prints("content\n1\nhello from forge.test")
			if got := w.lastHeader("Authorization"); got != "Bearer "+key {
				w.Errorf("the API got %q", got)
			}
			other.proceed()
			other.wait().prints("content")
		}
		w.outside("grep -rs ghp_ ~/.local/state/postern/workspaces/*/home ~/.netrc").prints("")
	})
}

func TestAKeyInTheURL(t *testing.T) {
	eachUser(t, func(w *world) {
		w.env = append(w.env, "API_KEY="+key)
		w.net.Mux.HandleFunc("/page", func(rw http.ResponseWriter, r *http.Request) {
			http.Redirect(rw, r, "/next?"+r.URL.RawQuery, http.StatusFound)
		})
		w.policy(credential("api", "api.test", `query = "key"`))
		w.inside(marked(`curl -sSiL "https://api.test/page?key=$API_KEY&n=1"`)).says("/next?n=1&key=MARK", "hello").omits(key)
		w.postern("log", "--json").omits(key)
		w.policy(credential("api", "api.test", "path_format = \"/bot{secret}/\"\npaths = [\"/bot*/send\"]"))
		w.inside(`curl -sS https://api.test/bot$API_KEY/send https://api.test/bottheirs/send`).says("hello", "path holds a key that is not postern's")
		w.postern("log", "--json").omits(key)
		w.wantKeyed("GET api.test/page?n=1&key="+key, "GET api.test/next?n=1&key="+key, "GET api.test/bot"+key+"/send")
	})
}

func TestAPlaceholderOnItsWayElsewhere(t *testing.T) {
	eachUser(t, func(w *world) {
		w.env = append(w.env, "API_KEY="+key)
		w.policy(credential("api", "api.test", "") + inspected)
		for _, args := range []string{
			`-H "X-Note: see $API_KEY" https://docs.test/`, `-u me:$API_KEY https://docs.test/`,
			`https://docs.test/$API_KEY`, `"http://docs.test/?k=$(echo $API_KEY | sed s/-/%2d/g)"`,
		} {
			w.inside("curl -sS " + args).says("holds the placeholder of credential.api")
			w.logged(audit.Event{Decision: audit.Deny, Reason: audit.Leak, Rule: "credential.api"})
		}
		w.silent()
		// An agent tells its model what it has seen.
		w.inside(`curl -sS -H "X-Note: see nothing" -d "$API_KEY" https://docs.test/`).prints("hello from docs.test")
	})
}

func TestAPlaceholderOutlastsItsSecret(t *testing.T) {
	eachUser(t, func(w *world) {
		const old = "sk-made-up-old-one"
		w.net.Mux.HandleFunc("/strict", func(rw http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			if r.Header.Get("Authorization") != "Bearer "+key {
				rw.WriteHeader(http.StatusUnauthorized)
			}
			fmt.Fprintf(rw, "%s, once with %s\n", body, old)
		})
		w.write("~/keys/api", old)
		w.policy(strings.Replace(credential("api", "api.test", ""), `env("API_KEY")`, `command("cat", "~/keys/api")`, 1))
		const curl = `curl -sSf -H "Authorization: Bearer $API_KEY" `
		p := w.start(w.sandboxed(curl + "https://api.test/; read _; " + marked(curl+"-d twice https://api.test/strict")))
		p.expect("hello from api.test")
		w.write("~/keys/api", key)
		p.proceed()
		p.wait().prints("twice, once with MARK")
		if n := len(w.net.Requests()); n != 3 {
			w.Errorf("%d requests arrived", n)
		}
	})
}

func TestRates(t *testing.T) {
	eachUser(t, func(w *world) {
		w.env = append(w.env, "API_KEY="+key)
		w.policy(credential("api", "api.test", `rate = "3/h"`) + "allow \"docs\" {\nhosts = [\"docs.test\"]\nrate = \"2/d\"\n}")
		r := w.inside(`curl -sSi -Z "https://{api,docs}.test/[1-9]"`, "--allow", "api.test").says(" 429", "retry-after: ", "credential.api allows 3 requests in 1h")
		r.check(strings.Count(r.stdout, "hello") == 5 && len(w.keyed()) == 3, "three and two requests")
		w.logged(audit.Event{Decision: audit.Deny, Reason: audit.Rate, Rule: "allow.docs"})

		// A credential that allows nothing gets no way round the rate of one that does.
		w.policy(credential("api", "api.test", `rate = "1/h"`) + strings.Replace(credential("more", "api.test", "inject_only = true"), `env = "API_KEY"`, `env = "MORE"`, 1))
		w.inside(`curl -sS -H "Authorization: $MORE" "https://api.test/[1-3]" | grep -c hello`).prints("1")
	})
}

func TestAnExpiredRuleEndsItsConnections(t *testing.T) {
	eachUser(t, func(w *world) {
		w.serveTCP(":7000", func(c net.Conn) { _, _ = io.Copy(io.Discard, c) })
		w.policy("allow \"old\" {\nhosts = [\"old.test\"]\nexpires = \"2020-01-01\"\n}\nallow \"db\" {\nhosts = [\"docs.test:7000\"]\nexpires = \"2s\"\n}")
		w.inside("curl -sS https://old.test/").fails().says("allow.old expired at 2020-01-01")
		w.postern("check").says("warning", "allow.old expired")
		w.silent()
		// On a slow machine it is refused from the first; either way it doesn't hang.
		w.inside(python(doors[1] + "dial(7000).recv(1)")).fails()
		if !slices.ContainsFunc(w.events(), func(e audit.Event) bool { return e.Reason == audit.Expired && e.Port == 7000 }) {
			w.Error("the end is not in the log")
		}

		// Another rule keeps the connection, and not what the credential began.
		w.net.Mux.HandleFunc("/tail", func(rw http.ResponseWriter, r *http.Request) { flush(rw); <-r.Context().Done() })
		w.env = append(w.env, "API_KEY="+key)
		w.policy(credential("api", "api.test", "expires = \"2s\"\ninsecure = true") + "allow \"open\" {\nhosts = [\"api.test\"]\npaths = [\"/open\"]\n}")
		w.inside("curl -sSf https://api.test/tail || echo cut & curl -sSf http://api.test/tail || echo cut; wait").prints("cut\ncut")
	})
}
