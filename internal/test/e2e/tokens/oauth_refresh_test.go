//go:build linux

package tokens

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/test/e2e"
)

// loginExpired returns once the access token of a new log-in has expired, as far as postern knows.
func (s *authServer) loginExpired() {
	s.Helper()
	s.expiring(s.login)
}

func (s *authServer) expiring(getToken func()) {
	s.onToken(func(_ string, answer map[string]any) { answer["expires_in"] = 1 })
	getToken()
	time.Sleep(time.Second)
	s.onToken(nil)
	s.taken()
}

// hold keeps the token endpoint's answers back until release is called.
func (s *authServer) hold() (arrived <-chan struct{}, release func()) {
	reached, gate := make(chan struct{}), make(chan struct{})
	announce := sync.OnceFunc(func() { close(reached) })
	s.onToken(func(string, map[string]any) { announce(); <-gate })
	release = sync.OnceFunc(func() { close(gate) })
	s.Cleanup(release)
	return reached, release
}

// stampede has 8 runs send 50 requests each, and returns how many got through.
// No token is given before every run has a request waiting. state names each run's state directory.
func (s *authServer) stampede(state func(run int) string) (served int) {
	const runs = 8
	logs, err := os.MkdirTemp(s.Dir, "logs")
	s.Must(err)
	s.Chown(logs)
	_, release := s.hold()
	var all []*e2e.Process
	for i := range runs {
		cmd := s.Sandboxed("echo ready; read _; curl -sS --parallel --parallel-max 50 --no-progress-meter 'https://api.test/[1-50]'", "--log", filepath.Join(logs, fmt.Sprint(i)))
		cmd.Env = append(slices.Clip(cmd.Env), "XDG_STATE_HOME="+s.Path(state(i)))
		all = append(all, s.Start(cmd))
		all[i].Expect("ready")
	}
	for _, p := range all {
		p.Proceed()
	}
	for i := range all {
		s.Eventually("each run has a request", func() bool { return strings.Contains(s.Read(filepath.Join(logs, fmt.Sprint(i))), `"kind":"http"`) })
	}
	release()
	for _, p := range all {
		served += strings.Count(p.Wait().Stdout, "read\n")
	}
	return served
}

func TestOAuthEightProcessesAtExpiryCauseOneRefresh(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		s := newAuthServer(w, nil)
		shared := func(int) string { return "~/.local/state" }
		w.Policy(oauthPolicy(`grant = "client_credentials"`, `issuer = "https://auth.test"`, `client_id = "machine"`,
			`client_secret = env("CLIENT_SECRET")`, `scopes = ["read"]`))
		s.expiring(func() { w.Postern("login", "crm").Succeeds() })
		if served := s.stampede(shared); served != 400 {
			w.Errorf("client credentials served %d of 400", served)
		}
		s.wantTaken("client_credentials")

		w.Policy(codePolicy)
		s.loginExpired()
		if served := s.stampede(shared); served != 400 {
			w.Errorf("the log-in served %d of 400", served)
		}
		s.wantTaken("refresh_token")

		// The control: with a copy of the store each, and so no lock in common, all spend the one refresh token.
		s.loginExpired()
		w.Outside("for i in 0 1 2 3 4 5 6 7; do cp -a ~/.local/state ~/state$i; done").Succeeds()
		served := s.stampede(func(run int) string { return fmt.Sprint("~/state", run) })
		if refreshes := strings.Count(s.taken(), "refresh_token"); refreshes < 8 {
			w.Errorf("with no store in common, there were %d refreshes, and %d were served", refreshes, served)
		}
	})
}

func TestOAuthRunThatEndsDuringARefreshKeepsTheNewToken(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		s := newAuthServer(w, nil)
		w.Policy(codePolicy)
		for _, c := range []struct {
			protocol string
			killed   bool
		}{{"--http1.1", false}, {"--http2", false}, {"--http2", true}} {
			s.loginExpired()
			arrived, release := s.hold()
			run := w.Start(w.Sandboxed(askAPI + " " + c.protocol + " & read _; kill $!; wait; echo left"))
			e2e.Receive(w, arrived)
			run.Proceed()
			run.Expect("left")
			if c.killed {
				// The control: where the answer is lost, so is the log-in.
				w.Must(run.Cmd.Process.Kill())
				run.Wait()
				release()
				w.Inside(askAPI).Says("its log-in can't be renewed", "invalid_grant", loginFix)
				continue
			}
			// This outlasts the proxy's grace for other requests. A run that waits passes however long it takes.
			time.Sleep(3 * time.Second)
			release()
			run.Wait().Succeeds()
			w.WantLogged(audit.Event{Kind: audit.Token, Reason: audit.Refreshed})
			w.Inside(askAPI).Prints("openid offline_access read")
			s.wantTaken("refresh_token")
		}
	})
}
