//go:build linux

package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
)

func TestCopilotsLogInStaysOutside(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	const token = "gho_MadeUp0123456789MadeUp0123456789Made"
	var polls atomic.Int32
	w.net.Mux.HandleFunc("github.com/login/oauth/access_token", func(rw http.ResponseWriter, _ *http.Request) {
		if rw.Header().Set("Content-Type", "application/json"); polls.Add(1) == 1 {
			fmt.Fprint(rw, `{"error": "authorization_pending"}`)
			return
		}
		fmt.Fprintf(rw, `{"access_token": %q, "token_type": "bearer", "scope": "repo"}`, token)
	})
	const poll = "curl -fsS https://github.com/login/oauth/access_token -d grant_type=urn:ietf:params:oauth:grant-type:device_code -d device_code=d"
	w.inside(poll, "--use", "copilot").succeeds().says("authorization_pending")
	got := w.inside(poll+" | python3 -c 'import json, sys; print(json.load(sys.stdin)[\"access_token\"])'", "--use", "copilot").succeeds()
	got.omits(token)
	placeholder := strings.TrimSpace(got.stdout)
	if !strings.HasPrefix(placeholder, "gho_") {
		t.Errorf("the CLI would ignore %q", placeholder)
	}
	for _, url := range []string{"https://api.github.com/copilot_internal/user", "https://api.individual.githubcopilot.com/models"} {
		w.inside("curl -fsS -H 'Authorization: Bearer "+placeholder+"' "+url, "--use", "copilot").succeeds().omits(token)
		if sent := w.lastHeader("Authorization"); sent != "Bearer "+token {
			t.Errorf("%s got %q", url, sent)
		}
	}

	w.env = append(w.env, "COPILOT_GITHUB_TOKEN="+key)
	w.inside("curl -sS -H 'Authorization: Bearer someone-elses' https://api.githubcopilot.com/models", "--use", "copilot").says("not postern's")

	// The control: with no capture the token comes inside.
	w.policy(`allow "github" { hosts = ["github.com"] }`)
	w.inside(poll).says(token)
}
