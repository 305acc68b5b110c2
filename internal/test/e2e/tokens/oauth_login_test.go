//go:build linux

package tokens

import (
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/postern/postern/internal/test/e2e"
)

const loginFix = "run `postern login crm`"

func TestOAuthLoginAndLogoutReachARunThatIsUnderWay(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		s := newAuthServer(w, nil)
		w.Policy(codePolicy)
		w.Postern("logout", "crm").Succeeds().Says("has no token")
		w.Inside(askAPI+" -i").Says(" 502", loginFix)
		if len(w.Net.Requests()) > 0 {
			w.Errorf("without a log-in, these were sent: %v", w.Net.Requests())
		}

		ask := askAPI + " -o /dev/null -w '%{http_code}\\n'; read _; "
		run := w.Start(w.Sandboxed(ask + ask + askAPI))
		run.Expect("502")
		s.login()
		run.Proceed()
		run.Expect("200")
		tokens := s.issued()
		for _, active := range []bool{true, false} {
			for _, token := range tokens {
				if s.introspect(token)["active"] != active {
					w.Errorf("want a token's active to be %v", active)
				}
			}
			if active {
				w.Postern("logout", "crm").Succeeds().Says("revoked and forgot")
			}
		}
		run.Proceed()
		run.Wait().Says(loginFix)

		s.login()
		w.Net.Mux.HandleFunc("auth.test/token/revocation", func(w http.ResponseWriter, _ *http.Request) {
			http.Error(w, "the server's own words", http.StatusServiceUnavailable)
		})
		w.Postern("logout", "crm").Exits(1).Says("could not revoke them: auth.test answered 503").Omits("own words")
		w.Inside(askAPI).Says(loginFix)
	})
}

func TestOAuthLoginIsBoundToItsCredential(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		s := newAuthServer(w, nil)
		const granted = "openid offline_access read"
		w.Write("postern.hcl", codePolicy)
		for _, verb := range []string{"login", "logout"} {
			w.Postern(verb, "crm").Exits(1).Says("is not trusted yet")
		}
		w.Postern("trust").Succeeds().Says("sends your log-in to the token endpoint that https://auth.test names, and a token with the scopes " + granted + " to api.test")
		w.Postern("login", "cmr").Exits(1).Says(`no credential "cmr"`, "it has crm")
		for _, verb := range []string{"login", "logout"} {
			w.Inside(e2e.Binary()+" "+verb+" crm", "--policy", s.showBinary()).Exits(1).Says("run it outside")
		}
		s.login()
		w.Inside(askAPI).Prints(granted)

		for old, edit := range map[string]string{`["api.test"]`: `["api.test", "other.test"]`, `"read"`: `"write"`, `"public"`: `"fixed"`, "auth.test": "other.test"} {
			w.Write("postern.hcl", strings.Replace(codePolicy, old, edit, 1))
			w.Inside(askAPI, "--trust").Says("its log-in was for other hosts, scopes or settings", loginFix)
		}
		// No edit has lost it, and spelling doesn't count.
		w.Write("postern.hcl", strings.Replace(codePolicy, `["api.test"]`, "[\"API.test\"]\nmethods = [\"GET\"]", 1))
		w.Inside(askAPI, "--trust").Prints(granted)

		w.Write("~/code/other/postern.hcl", codePolicy)
		w.Cwd = w.Path("~/code/other")
		w.Inside(askAPI, "--trust").Says("nobody has logged in")

		w.Cwd = w.Work
		w.Write("postern.hcl", strings.Replace(codePolicy, `"read"`, `"write"`, 1))
		w.Postern("logout", "--trust", "crm").Succeeds().Says("revoked")
	})
}

// showBinary returns a policy under which postern itself can be run inside.
func (s *authServer) showBinary() string {
	s.Write("~/show.hcl", `filesystem { read = ["`+e2e.Binary()+`"] }`)
	return s.Path("~/show.hcl")
}

func TestOAuthLoginRunsNoBrowserThatTheSandboxCouldWrite(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		s := newAuthServer(w, nil)
		w.Policy(codePolicy)
		base := w.Env
		for _, dir := range []string{"bin", "~/bin"} {
			opened := w.Path(dir + "/opened")
			program := s.script(dir+"/xdg-open", `echo "$1" >`+opened+".new; mv "+opened+".new "+opened)
			for _, settings := range [][]string{
				{"PATH=" + w.Path(dir) + ":" + w.Path("~/tools")},
				{"PATH=" + w.Path("~/tools"), "BROWSER=" + program},
				{"PATH=" + w.Path("~/tools"), "BROWSER=none:/bin/sh " + program + " %s"},
			} {
				s.script("~/tools/mv", `exec /bin/mv "$@"`)
				w.Env = slices.Concat(base, settings)
				p, page := s.beginLogin()
				s.visit(page)
				if r := p.Wait().Succeeds(); dir == "bin" {
					r.Says("open that page yourself")
					continue
				}
				w.Eventually("the browser has run", func() bool { text, _ := os.ReadFile(opened); return string(text) == page+"\n" })
				w.Must(os.Remove(opened))
			}
		}
		if _, err := os.Stat(w.Path("bin/opened")); err == nil {
			w.Error("a program in the workspace was run")
		}
	})
}
