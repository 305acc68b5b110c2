//go:build linux

package e2e

import (
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"
)

const loginFix = "run `postern login crm`"

func TestOAuthLoginAndLogoutReachARunThatIsUnderWay(t *testing.T) {
	eachUser(t, func(w *world) {
		s := newAuthServer(w, nil)
		w.policy(codePolicy)
		w.postern("logout", "crm").succeeds().says("has no token")
		w.inside(askAPI+" -i").says(" 502", loginFix)
		if len(w.net.Requests()) > 0 {
			w.Errorf("without a log-in, these were sent: %v", w.net.Requests())
		}

		ask := askAPI + " -o /dev/null -w '%{http_code}\\n'; read _; "
		run := w.start(w.sandboxed(ask + ask + askAPI))
		run.expect("502")
		s.login()
		run.proceed()
		run.expect("200")
		tokens := s.issued()
		for _, active := range []bool{true, false} {
			for _, token := range tokens {
				if s.introspect(token)["active"] != active {
					w.Errorf("want a token's active to be %v", active)
				}
			}
			if active {
				w.postern("logout", "crm").succeeds().says("revoked and forgot")
			}
		}
		run.proceed()
		run.wait().says(loginFix)

		s.login()
		w.net.Mux.HandleFunc("auth.test/token/revocation", func(w http.ResponseWriter, _ *http.Request) {
			http.Error(w, "the server's own words", http.StatusServiceUnavailable)
		})
		w.postern("logout", "crm").exits(1).says("could not revoke them: auth.test answered 503").omits("own words")
		w.inside(askAPI).says(loginFix)
	})
}

func TestOAuthLoginIsBoundToItsCredential(t *testing.T) {
	eachUser(t, func(w *world) {
		s := newAuthServer(w, nil)
		const granted = "openid offline_access read"
		w.write("postern.hcl", codePolicy)
		for _, verb := range []string{"login", "logout"} {
			w.postern(verb, "crm").exits(1).says("is not trusted yet")
		}
		w.postern("trust").succeeds().says("sends your log-in to the token endpoint that https://auth.test names, and a token with the scopes " + granted + " to api.test")
		w.postern("login", "cmr").exits(1).says(`no credential "cmr"`, "it has crm")
		for _, verb := range []string{"login", "logout"} {
			w.inside(binary()+" "+verb+" crm", "--policy", s.showBinary()).exits(1).says("run it outside")
		}
		s.login()
		w.inside(askAPI).prints(granted)

		for old, edit := range map[string]string{`["api.test"]`: `["api.test", "other.test"]`, `"read"`: `"write"`, `"public"`: `"fixed"`, "auth.test": "other.test"} {
			w.write("postern.hcl", strings.Replace(codePolicy, old, edit, 1))
			w.inside(askAPI, "--trust").says("its log-in was for other hosts, scopes or settings", loginFix)
		}
		// No edit has lost it, and spelling doesn't count.
		w.write("postern.hcl", strings.Replace(codePolicy, `["api.test"]`, "[\"API.test\"]\nmethods = [\"GET\"]", 1))
		w.inside(askAPI, "--trust").prints(granted)

		w.write("~/code/other/postern.hcl", codePolicy)
		w.cwd = w.path("~/code/other")
		w.inside(askAPI, "--trust").says("nobody has logged in")

		w.cwd = w.work
		w.write("postern.hcl", strings.Replace(codePolicy, `"read"`, `"write"`, 1))
		w.postern("logout", "--trust", "crm").succeeds().says("revoked")
	})
}

// showBinary returns a policy under which postern itself can be run inside.
func (s *authServer) showBinary() string {
	s.write("~/show.hcl", `filesystem { read = ["`+binary()+`"] }`)
	return s.path("~/show.hcl")
}

func TestOAuthLoginRunsNoBrowserThatTheSandboxCouldWrite(t *testing.T) {
	eachUser(t, func(w *world) {
		s := newAuthServer(w, nil)
		w.policy(codePolicy)
		base := w.env
		for _, dir := range []string{"bin", "~/bin"} {
			opened := w.path(dir + "/opened")
			program := s.script(dir+"/xdg-open", `echo "$1" >`+opened+".new; mv "+opened+".new "+opened)
			for _, settings := range [][]string{
				{"PATH=" + w.path(dir) + ":" + w.path("~/tools")},
				{"PATH=" + w.path("~/tools"), "BROWSER=" + program},
				{"PATH=" + w.path("~/tools"), "BROWSER=none:/bin/sh " + program + " %s"},
			} {
				s.script("~/tools/mv", `exec /bin/mv "$@"`)
				w.env = slices.Concat(base, settings)
				p, page := s.beginLogin()
				s.visit(page)
				if r := p.wait().succeeds(); dir == "bin" {
					r.says("open that page yourself")
					continue
				}
				w.eventually("the browser has run", func() bool { text, _ := os.ReadFile(opened); return string(text) == page+"\n" })
				w.must(os.Remove(opened))
			}
		}
		if _, err := os.Stat(w.path("bin/opened")); err == nil {
			w.Error("a program in the workspace was run")
		}
	})
}
