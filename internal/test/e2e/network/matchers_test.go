//go:build linux

package network

import (
	"testing"

	"github.com/postern/postern/internal/test/e2e"
)

func TestParametersAndHeadersNarrowARule(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	w.Env = append(w.Env, "API_KEY="+e2e.Key)
	const good = "curl -fsS -H 'X-Team: core' 'https://api.test/?channel=C1&text=a+b'; curl -fsS 'https://open.test/?force=no'"
	const bad = `team='-H X-Team:core'
		curl -gsS $team 'https://api.test/?channel=other'
		curl -gsS $team 'https://api.test/?channel=C1&channel=other'
		curl -gsS $team 'https://api.test/?channel=C1&%63hannel=other'
		curl -gsS $team 'https://api.test/?channel=C1' -d channel=other
		curl -gsS $team "https://api.test/?channel=C$API_KEY"
		curl -gsS $team -H 'X_Team: other' 'https://api.test/?channel=C1'
		curl -gsS $team --http1.1 -H 'Connection: X-Team' 'https://api.test/?channel=C1'
		curl -gsS 'https://open.test/?force=no&force=yes'
		curl -gsS 'https://open.test/?x=1;F%4FRCE=%79es'`
	const open = `allow "open" { hosts = ["open.test"] }` + "\n"
	w.Policy(open + e2e.Credential("api", "api.test", `match_query = { channel = "C*" }`+"\n"+`match_headers = { X-Team = "core" }`) + `
		deny "force" {
		hosts = ["open.test"]
		match_query = { force = "yes" }
		}`)
	w.Inside(good).Succeeds()
	w.Inside(bad).Says("its parameter channel is not as credential.api").Says("would be removed").Says("deny.force forbids it")
	requests := w.Net.Requests()
	if len(requests) != 2 || requests[0].Header.Get("Authorization") != "Bearer "+e2e.Key {
		t.Fatalf("the servers got %+v", requests)
	}
	w.Postern("explain", "-H", "X-Team: core", "https://api.test/?channel=C1").Succeeds()
	w.Postern("explain", "https://api.test/?channel=C1").Fails().Says("its header X-Team")

	// The control: without the matchers, all of them arrive.
	w.Policy(open + e2e.Credential("api", "api.test", ""))
	if w.Inside(bad); len(w.Net.Requests()) != 2+9 {
		t.Errorf("the servers got %d requests", len(w.Net.Requests()))
	}
}
