//go:build linux

package agents

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/postern/postern/internal/test/e2e"
)

func TestCopilotsLogInStaysOutside(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	const token = "gho_MadeUp0123456789MadeUp0123456789Made"
	var polls atomic.Int32
	w.Net.Mux.HandleFunc("github.com/login/oauth/access_token", func(rw http.ResponseWriter, _ *http.Request) {
		if rw.Header().Set("Content-Type", "application/json"); polls.Add(1) == 1 {
			fmt.Fprint(rw, `{"error": "authorization_pending"}`)
			return
		}
		fmt.Fprintf(rw, `{"access_token": %q, "token_type": "bearer", "scope": "repo"}`, token)
	})
	const poll = "curl -fsS https://github.com/login/oauth/access_token -d grant_type=urn:ietf:params:oauth:grant-type:device_code -d device_code=d"
	w.Inside(poll, "--use", "copilot").Succeeds().Says("authorization_pending")
	got := w.Inside(poll+" | python3 -c 'import json, sys; print(json.load(sys.stdin)[\"access_token\"])'", "--use", "copilot").Succeeds()
	got.Omits(token)
	placeholder := strings.TrimSpace(got.Stdout)
	if !strings.HasPrefix(placeholder, "gho_") {
		t.Errorf("the CLI would ignore %q", placeholder)
	}
	for _, url := range []string{"https://api.github.com/copilot_internal/user", "https://api.individual.githubcopilot.com/models"} {
		w.Inside("curl -fsS -H 'Authorization: Bearer "+placeholder+"' "+url, "--use", "copilot").Succeeds().Omits(token)
		if sent := w.LastHeader("Authorization"); sent != "Bearer "+token {
			t.Errorf("%s got %q", url, sent)
		}
	}

	w.Env = append(w.Env, "COPILOT_GITHUB_TOKEN="+e2e.Key)
	w.Inside("curl -sS -H 'Authorization: Bearer someone-elses' https://api.githubcopilot.com/models", "--use", "copilot").Says("not postern's")

	// The control: with no capture the token comes inside.
	w.Policy(`allow "github" { hosts = ["github.com"] }`)
	w.Inside(poll).Says(token)
}
