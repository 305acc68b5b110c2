//go:build linux

package agents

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
	"github.com/postern/postern/internal/test/e2e"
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

func withLogInPolicy(w *e2e.World) {
	w.Policy(loginPolicy)
	w.Env = append(w.Env, "OTHER_KEY=the-other-key")
}

func withLogIn(w *e2e.World) *vendor {
	withLogInPolicy(w)
	v := serveVendor(w, "auth.test/token", "auth.test/revoke", "read")
	w.Net.Mux.HandleFunc("me.test/", func(rw http.ResponseWriter, r *http.Request) { fmt.Fprint(rw, "welcome, ", r.Header["Authorization"]) })
	v.guard("api.test/me", "me.test")
	return v
}

func TestLogInIsSwappedOnUseRefreshAndRevocation(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		v := withLogIn(w)
		w.Inside("true").Succeeds()
		if _, err := os.Stat(w.Path("~/.local/state/postern/store")); err == nil {
			w.Error("a run with no log-in has made the store")
		}
		var got jsonObject
		w.Must(json.Unmarshal([]byte(w.Inside(logIn+"cat ~/login").Stdout), &got))
		v.with(func() {
			if access := fmt.Sprint(got["access_token"]); len(access) != len(v.access) || !strings.HasPrefix(access, "sk-ant-oat01-") || got["scope"] != "read" {
				w.Errorf("got %v", got)
			}
		})
		w.Inside(loginShell + "use").Says("welcome, [Bearer sk-ant-oat01-").Omits(realPart)

		// A placeholder from before a refresh stands for the token after it.
		asJSON := `token -H 'Content-Type: application/json' -d "{\"grant_type\": \"refresh_token\", \"refresh_token\": \"$(saved refresh_token)\"}"`
		w.Inside(loginShell + asJSON + " >~/next; use; mv ~/next ~/login; refresh >~/next; mv ~/next ~/login").Says("welcome").Omits(realPart)
		w.WantLogged(audit.Event{Kind: audit.Token, Reason: audit.Refreshed, Credential: "app"})
		if n := v.refreshed(); n != 2 {
			w.Errorf("got %d refreshes", n)
		}
		holdsNoToken(w)

		w.Inside(loginShell + `curl -sS https://auth.test/revoke -d "token=$(saved refresh_token)"; use`).Says("log in again")
		v.hasRevokedTheLogIn()
		w.Inside(logIn + "use").Says("welcome")
		w.Postern("logout", "app").Succeeds()
		v.hasRevokedTheLogIn()
		w.Inside(loginShell + "use").Says("log in again")
	})
}

func TestLogInStaysWithItsWorkspaceAndHosts(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		withLogIn(w)
		saved := w.Inside(logIn + "cat ~/login").Stdout
		w.Inside(loginShell + `curl -sS https://api.test/ -H "Authorization: Bearer someone-else's"`).Says("not postern's")
		w.Inside(loginShell + "use refresh_token").Says("goes only to its own endpoint")
		w.Inside(loginShell + `token -d "grant_type=refresh_token&refresh_token=$(saved access_token)"`).Says("holds the placeholder of the access_token")

		w.Policy(strings.Replace(loginPolicy, `"api.test"]`, `"api.test", "other.test"]`, 1))
		w.Inside(loginShell + "use").Says("log in again")
		w.Policy(loginPolicy)
		w.Write("~/code/second/login", saved)
		w.Cwd = w.Path("~/code/second")
		w.Inside(loginShell + "cp login ~; use").Says("log in again")
		w.Cwd = w.Work
		w.Inside(loginShell + "use").Says("welcome")
	})
}

func TestNoRequestGoesPastTheCapture(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		withLogInPolicy(w)
		serveJSON(w, "auth.test/", `{"access_token": "`+realPart+realPart+`"}`)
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
		w.Inside(strings.Join(append(refused, post+"https://auth.test//token", post+"https://auth.test/a/../token"), "\n")).Omits(realPart)
		if got := w.Net.Requests(); len(got) > 0 {
			w.Errorf("the origin got %v", got)
		}
		if r := w.Inside(strings.Join(withKeys, "\n")); strings.Count(r.Stdout, "access_token") != len(withKeys) || strings.Contains(r.Stdout, realPart) {
			w.Errorf("got %s", r.Stdout)
		}

		// The control: with no capture, each of them gets the token.
		w.Policy(`allow "all" { hosts = ["auth.test"] }`)
		if r := w.Inside(strings.Join(refused, "\n")); strings.Count(r.Stdout, "access_token") != len(refused) {
			w.Errorf("got %s", r.Stdout)
		}
	})
}

func TestNoReplyHandsATokenOver(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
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
		w.Net.Mux.HandleFunc("auth.test/token", func(rw http.ResponseWriter, r *http.Request) {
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
		withLogInPolicy(w)
		for name, reply := range replies {
			w.Inside(loginShell + "token -i -d code=" + name).Says(reply.want).Omits(realPart)
		}
		holdsNoToken(w)

		w.Policy(`allow "all" { hosts = ["auth.test"] }`)
		w.Inside(loginShell + "token -d code=form").Says(token)
	})
}

func TestRunsThatRefreshAtOnceSpendNoTokenTwice(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		v := withLogIn(w)
		w.Inside(logIn).Succeeds()
		var runs []*e2e.Process
		for range 4 {
			runs = append(runs, w.Start(w.Sandboxed(loginShell+"echo ready; read _; refresh --fail && use")))
			runs[len(runs)-1].Expect("ready")
		}
		for _, run := range runs {
			run.Proceed()
		}
		for _, run := range runs {
			run.Wait().Succeeds().Says("refresh_token", "welcome").Omits(realPart)
		}
		if n := v.refreshed(); n != 1 {
			w.Errorf("got %d refreshes", n)
		}
	})
}

func TestRefreshIsKeptThoughTheAgentHasLeft(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		v := withLogIn(w)
		w.Inside(logIn).Succeeds()
		asked, left := make(chan bool, 1), make(chan bool)
		v.with(func() { v.pause = func() { asked <- true; <-left } })
		run := w.Start(w.Sandboxed(loginShell + `curl -s https://auth.test/token -d "grant_type=refresh_token&refresh_token=$(saved refresh_token)" &
			read _; kill $!; wait; echo left`))
		e2e.Receive(w, asked)
		run.Proceed()
		run.Expect("left")
		close(left)
		run.Wait()
		w.Inside(loginShell + "use").Says("welcome")
	})
}

func TestStoreThatFailsLosesNoLogIn(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		v := withLogIn(w)
		w.Inside(logIn).Succeeds()
		// Even root can't lock a directory's name as it does a file.
		lock := w.Path("~/.local/state/postern/store/locks/write")
		breakStore := func() {
			if os.Remove(lock) != nil || os.Mkdir(lock, 0o700) != nil {
				w.Error("can't break the store")
			}
		}
		breakStore()
		w.Inside(loginShell+"refresh; use").Says("can't write to the secret store", "welcome")
		if v.refreshed() != 0 {
			w.Error("a refresh token was spent with nowhere to keep the next")
		}

		w.Must(os.Remove(lock))
		v.with(func() { v.pause = breakStore })
		run := w.Start(w.Sandboxed(loginShell + "refresh >/tmp/reply; grep -o withheld /tmp/reply; read _; refresh"))
		run.Expect("withheld")
		v.with(func() { v.pause = nil })
		w.Must(os.Remove(lock))
		run.Proceed()
		run.Wait().Says("access_token").Omits(realPart)
		w.Inside(loginShell + "use").Says("welcome")
	})
}
