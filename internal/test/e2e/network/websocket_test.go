//go:build linux

package e2e

import (
	"fmt"
	"net/http"
	"regexp"
	"testing"

	"github.com/postern/postern/audit"
)

// openWebSocket prints the answer to an upgrade.
const openWebSocket = "curl -si --http1.1 -H Connection:Upgrade -H Upgrade:WebSocket https://cluster.test/exec"

func newWebSocketWorld(t *testing.T) *world {
	t.Parallel()
	w := newWorld(t, false)
	w.net.Mux.HandleFunc("cluster.test/exec", func(rw http.ResponseWriter, _ *http.Request) {
		if conn, _, err := http.NewResponseController(rw).Hijack(); err == nil {
			fmt.Fprint(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
			conn.Close()
		}
	})
	return w
}

func clusterRule(kind, keys string) string {
	return kind + " \"cluster\" {\nhosts = [\"cluster.test\"]\n" + keys + "\n}\n"
}

func TestWebSocketNeedsARuleThatCarriesIt(t *testing.T) {
	w := newWebSocketWorld(t)
	const readOnly = `methods = ["GET"]`
	for _, c := range []struct {
		policy  string
		carried bool
	}{
		{clusterRule("allow", readOnly), false},
		{clusterRule("allow", readOnly+"\nwebsocket = true"), true},
		{clusterRule("allow", `paths = ["/**"]`), true},
		{clusterRule("allow", "websocket = false"), false},
		{clusterRule("allow", "") + clusterRule("deny", `methods = ["POST"]`), false},
		{clusterRule("allow", "") + clusterRule("deny", `methods = ["DELETE"]`), true},
	} {
		w.policy(c.policy)
		r := w.inside("curl -s https://cluster.test/pods; " + openWebSocket).says("hello from cluster.test")
		if explained := w.postern("explain", "wss://cluster.test/exec"); c.carried {
			r.says("101 Switching")
			explained.succeeds()
		} else {
			r.says("HTTP/1.1 403", "(WebSocket)").omits("101 Switching")
			explained.exits(1)
		}
	}
	for keys, want := range map[string]string{
		`methods = ["POST"]`:      `add "GET" to methods`,
		`mcp { tools = ["get"] }`: "can't check a WebSocket's messages",
	} {
		w.policy(clusterRule("allow", keys+"\nwebsocket = true"))
		w.postern("check").exits(1).says(want)
	}
}

func TestWebSocketRemedyAndDraftWork(t *testing.T) {
	w := newWebSocketWorld(t)
	w.policy(clusterRule("allow", `methods = ["GET"]`))
	w.inside(openWebSocket, "--mode", "monitor").says("101 Switching")
	w.write("~/draft.hcl", w.postern("suggest").succeeds().says("websocket = true").stdout)
	w.inside(openWebSocket, "--policy", w.path("~/draft.hcl")).says("101 Switching")

	refused := w.inside(openWebSocket).says("no rule allows a WebSocket here")
	w.outside(binary() + regexp.MustCompile(` allow cluster\.test .*`).FindString(refused.stderr)).succeeds()
	w.inside(openWebSocket).says("101 Switching")
}

func TestWebSocketGetsNoKeyFromAReadOnlyCredential(t *testing.T) {
	w := newWebSocketWorld(t)
	w.env = append(w.env, "TOKEN="+key)
	const readOnly = "methods = [\"GET\"]\nsecret = env(\"TOKEN\")\n"
	for keys, want := range map[string]string{"": "", "inject_only = true": "", "websocket = true": "Bearer " + key} {
		w.policy(clusterRule("allow", "") + clusterRule("credential", readOnly+keys))
		w.inside(openWebSocket)
		if got := w.lastHeader("Authorization"); got != want {
			t.Errorf("with %q the server got %q, want %q", keys, got, want)
		}
		if e := w.logged(audit.Event{Kind: audit.HTTP, Path: "/exec"}); !e.WebSocket {
			t.Errorf("the log does not show the upgrade: %+v", e)
		}
	}
}
