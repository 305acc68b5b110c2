//go:build linux

package e2e

import (
	"compress/gzip"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/postern/postern/audit"
)

const (
	// The other rule and credential try to take requests past the capture.
	loginPolicy = `
allow "all" { hosts = ["auth.test", "other.test"] }
credential "other" {
  hosts   = ["auth.test"]
  env     = "OTHER"
  secret  = env("OTHER_KEY")
  header  = "X-Other"
  foreign = "pass"
}
credential "app" {
  hosts = ["auth.test", "api.test"]
  capture {
    token_url      = "https://auth.test/token"
    revoke_url     = "https://auth.test/revoke"
    authorize_urls = ["https://auth.test/authorize"]
    callback_ports = ["4000-4001"]
  }
}`
	// loginShell is a client that keeps its tokens in the private home.
	loginShell = `
token() { curl -sS https://auth.test/token "$@"; }
saved() { python3 -c "import json; print(json.load(open('$HOME/login'))['$1'])"; }
refresh() { token -d "grant_type=refresh_token&refresh_token=$(saved refresh_token)" "$@"; }
use() { curl -sS https://api.test/me -H "Authorization: Bearer $(saved ${1:-access_token})"; }
`
	logIn = loginShell + `token -d 'grant_type=authorization_code&code=the-code' >~/login; `
)

func (w *world) withLogInPolicy() {
	w.policy(loginPolicy)
	w.env = append(w.env, "OTHER_KEY=the-other-key")
}

func (w *world) withLogIn() *vendor {
	w.withLogInPolicy()
	v := w.serveVendor("auth.test/token", "auth.test/revoke", "read")
	w.net.Mux.HandleFunc("me.test/", func(rw http.ResponseWriter, r *http.Request) { fmt.Fprint(rw, "welcome, ", r.Header["Authorization"]) })
	v.guard("api.test/me", "me.test")
	return v
}

func TestLogInIsSwappedOnUseRefreshAndRevocation(t *testing.T) {
	eachUser(t, func(w *world) {
		v := w.withLogIn()
		w.inside("true").succeeds()
		if _, err := os.Stat(w.path("~/.local/state/postern/store")); err == nil {
			w.Error("a run with no log-in has made the store")
		}
		var got jsonObject
		w.must(json.Unmarshal([]byte(w.inside(logIn+"cat ~/login").stdout), &got))
		v.with(func() {
			if access := fmt.Sprint(got["access_token"]); len(access) != len(v.access) || !strings.HasPrefix(access, "sk-ant-oat01-") || got["scope"] != "read" {
				w.Errorf("got %v", got)
			}
		})
		w.inside(loginShell + "use").says("welcome, [Bearer sk-ant-oat01-").omits(realPart)

		// A placeholder from before a refresh stands for the token after it.
		asJSON := `token -H 'Content-Type: application/json' -d "{\"grant_type\": \"refresh_token\", \"refresh_token\": \"$(saved refresh_token)\"}"`
		w.inside(loginShell + asJSON + " >~/next; use; mv ~/next ~/login; refresh >~/next; mv ~/next ~/login").says("welcome").omits(realPart)
		w.logged(audit.Event{Kind: audit.Token, Reason: audit.Refreshed, Credential: "app"})
		if n := v.refreshed(); n != 2 {
			w.Errorf("got %d refreshes", n)
		}
		w.holdsNoToken()

		w.inside(loginShell + `curl -sS https://auth.test/revoke -d "token=$(saved refresh_token)"; use`).says("log in again")
		v.hasRevokedTheLogIn()
		w.inside(logIn + "use").says("welcome")
		w.postern("logout", "app").succeeds()
		v.hasRevokedTheLogIn()
		w.inside(loginShell + "use").says("log in again")
	})
}

func TestLogInStaysWithItsWorkspaceAndHosts(t *testing.T) {
	eachUser(t, func(w *world) {
		w.withLogIn()
		saved := w.inside(logIn + "cat ~/login").stdout
		w.inside(loginShell + `curl -sS https://api.test/ -H "Authorization: Bearer someone-else's"`).says("not postern's")
		w.inside(loginShell + "use refresh_token").says("goes only to its own endpoint")
		w.inside(loginShell + `token -d "grant_type=refresh_token&refresh_token=$(saved access_token)"`).says("holds the placeholder of the access_token")

		w.policy(strings.Replace(loginPolicy, `"api.test"]`, `"api.test", "other.test"]`, 1))
		w.inside(loginShell + "use").says("log in again")
		w.policy(loginPolicy)
		w.write("~/code/second/login", saved)
		w.cwd = w.path("~/code/second")
		w.inside(loginShell + "cp login ~; use").says("log in again")
		w.cwd = w.work
		w.inside(loginShell + "use").says("welcome")
	})
}

func TestNoRequestGoesPastTheCapture(t *testing.T) {
	eachUser(t, func(w *world) {
		w.withLogInPolicy()
		w.serveJSON("auth.test/", `{"access_token": "`+realPart+realPart+`"}`)
		const post = "curl -sS --path-as-is -d code=the-code "
		refused := []string{
			post + "https://auth.test/token/", post + "https://auth.test/TOKEN", post + "https://auth.test/%74oken",
			post + "https://auth.test/token.json", post + "'https://auth.test/token;x'", post + "https://auth.test/token?x",
			post + "http://auth.test/token", post + "-X PUT https://auth.test/token",
			post + "-d grant_type=password https://auth.test/token",
			post + "-d refresh_token=someone-elses https://auth.test/token",
			post + "-d Refresh_Token=someone-elses https://auth.test/token",
			post + "-d grant_type=authorization_code -d grant_type=password https://auth.test/token",
			"curl -sS -F code=the-code https://auth.test/token",
		}
		withKeys := []string{post + `-H "X-Other: $OTHER" https://auth.test/token`, post + `-H "X-Other: own" https://auth.test/token`}
		w.inside(strings.Join(append(refused, post+"https://auth.test//token", post+"https://auth.test/a/../token"), "\n")).omits(realPart)
		if got := w.net.Requests(); len(got) > 0 {
			w.Errorf("the origin got %v", got)
		}
		if r := w.inside(strings.Join(withKeys, "\n")); strings.Count(r.stdout, "access_token") != len(withKeys) || strings.Contains(r.stdout, realPart) {
			w.Errorf("got %s", r.stdout)
		}

		// The control: with no capture, each of them gets the token.
		w.policy(`allow "all" { hosts = ["auth.test"] }`)
		if r := w.inside(strings.Join(refused, "\n")); strings.Count(r.stdout, "access_token") != len(refused) {
			w.Errorf("got %s", r.stdout)
		}
	})
}

func TestNoReplyHandsATokenOver(t *testing.T) {
	eachUser(t, func(w *world) {
		const token = realPart + realPart
		replies := map[string]struct {
			status               int
			encoding, body, want string
		}{
			"form":      {200, "", "access_token=" + token + "&scope=read", "scope=read"},
			"gzip":      {200, "gzip", `{"access_token": "` + token + `"}`, "access_token"},
			"nested":    {200, "", `{"users": [{"accessToken": "` + token + `"}], "note": "it is ` + token + `"}`, "it is pstn"},
			"twice":     {200, "", `{"access_token": "` + token + `1", "access_token": "` + token + `2"}`, "access_token"},
			"failure":   {400, "", `{"error": "odd", "refresh_token": "` + token + `"}`, `"odd"`},
			"waiting":   {200, "", `{"error": "authorization_pending"}`, "authorization_pending"},
			"page":      {503, "", "<p>" + token, "withheld"},
			"redirect":  {302, "", `{"access_token": "` + token + `"}`, "may hold a token"},
			"xml":       {200, "", "<token>" + token + "</token>", "may hold a token"},
			"cut":       {200, "", `{"access_token": "` + token, "may hold a token"},
			"long":      {200, "", `{"access_token": "` + token + `"}` + strings.Repeat(" ", 1<<20), "may hold a token"},
			"encoded":   {200, "rot26", `{"access_token": "` + token + `"}`, "may hold a token"},
			"elsewhere": {200, "", `{"value": "` + token + `"}`, "no token that postern knows"},
			"unnamed":   {200, "", `{"access_token": "` + token + `1", "apiKey": "` + realPart + `-of-another-key", "public_key": "this-one-is-not-a-secret"}`, "this-one-is-not-a-secret"},
			"list":      {200, "", `{"access_token": ["` + token + `"]}`, "no token that postern knows"},
		}
		w.net.Mux.HandleFunc("auth.test/token", func(rw http.ResponseWriter, r *http.Request) {
			reply, out := replies[r.FormValue("code")], io.Writer(rw)
			rw.Header().Set("Location", "/done#"+token)
			if reply.encoding != "" {
				rw.Header().Set("Content-Encoding", reply.encoding)
			}
			if rw.WriteHeader(reply.status); reply.encoding == "gzip" {
				packed := gzip.NewWriter(rw)
				defer packed.Close()
				out = packed
			}
			fmt.Fprint(out, reply.body)
		})
		w.withLogInPolicy()
		for name, reply := range replies {
			w.inside(loginShell + "token -i -d code=" + name).says(reply.want).omits(realPart)
		}
		w.holdsNoToken()

		w.policy(`allow "all" { hosts = ["auth.test"] }`)
		w.inside(loginShell + "token -d code=form").says(token)
	})
}

func TestRunsThatRefreshAtOnceSpendNoTokenTwice(t *testing.T) {
	eachUser(t, func(w *world) {
		v := w.withLogIn()
		w.inside(logIn).succeeds()
		var runs []*process
		for range 4 {
			runs = append(runs, w.start(w.sandboxed(loginShell+"echo ready; read _; refresh --fail && use")))
			runs[len(runs)-1].expect("ready")
		}
		for _, run := range runs {
			run.proceed()
		}
		for _, run := range runs {
			run.wait().succeeds().says("refresh_token", "welcome").omits(realPart)
		}
		if n := v.refreshed(); n != 1 {
			w.Errorf("got %d refreshes", n)
		}
	})
}

func TestRefreshIsKeptThoughTheAgentHasLeft(t *testing.T) {
	eachUser(t, func(w *world) {
		v := w.withLogIn()
		w.inside(logIn).succeeds()
		asked, left := make(chan bool, 1), make(chan bool)
		v.with(func() { v.pause = func() { asked <- true; <-left } })
		run := w.start(w.sandboxed(loginShell + `curl -s https://auth.test/token -d "grant_type=refresh_token&refresh_token=$(saved refresh_token)" &
			read _; kill $!; wait; echo left`))
		receive(w, asked)
		run.proceed()
		run.expect("left")
		close(left)
		run.wait()
		w.inside(loginShell + "use").says("welcome")
	})
}

func TestStoreThatFailsLosesNoLogIn(t *testing.T) {
	eachUser(t, func(w *world) {
		v := w.withLogIn()
		w.inside(logIn).succeeds()
		// Even root can't lock a directory's name as it does a file.
		lock := w.path("~/.local/state/postern/store/locks/write")
		breakStore := func() {
			if os.Remove(lock) != nil || os.Mkdir(lock, 0o700) != nil {
				w.Error("can't break the store")
			}
		}
		breakStore()
		w.inside(loginShell+"refresh; use").says("can't write to the secret store", "welcome")
		if v.refreshed() != 0 {
			w.Error("a refresh token was spent with nowhere to keep the next")
		}

		w.must(os.Remove(lock))
		v.with(func() { v.pause = breakStore })
		run := w.start(w.sandboxed(loginShell + "refresh >/tmp/reply; grep -o withheld /tmp/reply; read _; refresh"))
		run.expect("withheld")
		v.with(func() { v.pause = nil })
		w.must(os.Remove(lock))
		run.proceed()
		run.wait().says("access_token").omits(realPart)
		w.inside(loginShell + "use").says("welcome")
	})
}
