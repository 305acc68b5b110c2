//go:build linux

package network

import (
	"fmt"
	"net/http"
	"regexp"
	"testing"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/test/e2e"
)

// openWebSocket prints the answer to an upgrade.
const openWebSocket = "curl -si --http1.1 -H Connection:Upgrade -H Upgrade:WebSocket https://cluster.test/exec"

func newWebSocketWorld(t *testing.T) *e2e.World {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	w.Net.Mux.HandleFunc("cluster.test/exec", func(rw http.ResponseWriter, _ *http.Request) {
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
		w.Policy(c.policy)
		r := w.Inside("curl -s https://cluster.test/pods; " + openWebSocket).Says("hello from cluster.test")
		if explained := w.Postern("explain", "wss://cluster.test/exec"); c.carried {
			r.Says("101 Switching")
			explained.Succeeds()
		} else {
			r.Says("HTTP/1.1 403", "(WebSocket)").Omits("101 Switching")
			explained.Exits(1)
		}
	}
	for keys, want := range map[string]string{
		`methods = ["POST"]`:      `add "GET" to methods`,
		`mcp { tools = ["get"] }`: "can't check a WebSocket's messages",
	} {
		w.Policy(clusterRule("allow", keys+"\nwebsocket = true"))
		w.Postern("check").Exits(1).Says(want)
	}
}

func TestWebSocketRemedyAndDraftWork(t *testing.T) {
	w := newWebSocketWorld(t)
	w.Policy(clusterRule("allow", `methods = ["GET"]`))
	w.Inside(openWebSocket, "--mode", "monitor").Says("101 Switching")
	w.Write("~/draft.hcl", w.Postern("suggest").Succeeds().Says("websocket = true").Stdout)
	w.Inside(openWebSocket, "--policy", w.Path("~/draft.hcl")).Says("101 Switching")

	refused := w.Inside(openWebSocket).Says("no rule allows a WebSocket here")
	w.Outside(e2e.Binary() + regexp.MustCompile(` allow cluster\.test .*`).FindString(refused.Stderr)).Succeeds()
	w.Inside(openWebSocket).Says("101 Switching")
}

func TestWebSocketGetsNoKeyFromAReadOnlyCredential(t *testing.T) {
	w := newWebSocketWorld(t)
	w.Env = append(w.Env, "TOKEN="+e2e.Key)
	const readOnly = "methods = [\"GET\"]\nsecret = env(\"TOKEN\")\n"
	for keys, want := range map[string]string{"": "", "inject_only = true": "", "websocket = true": "Bearer " + e2e.Key} {
		w.Policy(clusterRule("allow", "") + clusterRule("credential", readOnly+keys))
		w.Inside(openWebSocket)
		if got := w.LastHeader("Authorization"); got != want {
			t.Errorf("with %q the server got %q, want %q", keys, got, want)
		}
		if e := w.WantLogged(audit.Event{Kind: audit.HTTP, Path: "/exec"}); !e.WebSocket {
			t.Errorf("the log does not show the upgrade: %+v", e)
		}
	}
}
