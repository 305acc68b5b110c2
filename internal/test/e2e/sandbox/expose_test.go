//go:build linux

package sandbox

import (
	"regexp"
	"testing"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/test/e2e"
)

// serveOn serves the workspace on ports of the sandbox in the background, and returns once they listen.
func serveOn(ports string) string {
	return e2e.Python(`import http.server, os, threading
servers = [http.server.ThreadingHTTPServer(("127.0.0.1", port), http.server.SimpleHTTPRequestHandler) for port in [`+ports+`]]
if os.fork() == 0:
    for server in servers: threading.Thread(target=server.serve_forever).start()
    threading.Event().wait()`) + " >/dev/null 2>&1"
}

func startServers(w *e2e.World, ports string, flags ...string) *e2e.Terminal {
	w.Write("index.html", "from inside")
	term := w.OnTerminal(w.Sandboxed(serveOn(ports)+"; echo ready; read _", flags...))
	term.Await("ready")
	term.Seen = 0
	return term
}

func TestNoKeyGoesToAnExposedPort(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	startServers(w, "3000", "--expose", "4000:3000")
	w.Env = append(w.Env, "API_KEY="+e2e.Key)
	w.Policy(e2e.Credential("api", "localhost:4000", "insecure = true\npaths = [\"/private\"]") + `allow "page" { hosts = ["localhost:4000"] }`)
	w.Inside(`curl -sS localhost:4000; curl -sS -H "Authorization: Bearer $API_KEY" localhost:4000/private`).
		Says("from inside", "a sandbox has exposed that port").Omits("File not found")
}

func TestExposingARunningServer(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	term := startServers(w, "3000")
	term.Await("postern expose 3000")
	w.Outside("curl -sS localhost:3000").Fails()
	w.Postern("expose", "3000").Prints("localhost:3000 leads to port 3000 inside")
	w.Postern("expose", "3000", "4000-4001:3000-3001").Succeeds().Says("localhost:4001 leads to port 3001 inside, where nothing listens yet")
	w.Outside("curl -sS localhost:3000 localhost:4000").Prints("from insidefrom inside")
	w.WantLogged(audit.Event{Kind: audit.Policy, Reason: audit.Exposed, Port: 4000})

	// One port that is taken leaves the others unpublished too.
	w.Postern("expose", "5000:3000", "4000:3005").Fails().Says("port 4000", "already in use")
	w.Outside("curl -sS localhost:5000").Fails()
	for _, bad := range []string{"53", "web", "auto", "1-9999"} {
		w.Postern("expose", bad).Fails()
	}

	client := w.Start(w.Command("sh", "-c", e2e.Python(`import socket
c = socket.create_connection(("127.0.0.1", 4000)); print("connected", flush=True); c.recv(1)`)))
	client.Expect("connected")
	w.Postern("expose", "--remove", "4000").Prints("localhost:4000 no longer leads to port 3000 inside")
	client.Wait().Says("reset")
	w.Outside("curl -sS localhost:4000").Fails()
	w.Postern("expose", "--remove", "4000").Fails().Says("does not expose 4000")
	w.Postern("ps").Says("3000,4001:3001")
	if n := len(regexp.MustCompile("listens on port").FindAllString(term.Text(), -1)); n != 1 {
		t.Errorf("there are %d notices for one server", n)
	}
}

func TestExposeAutoLeavesTheHostsUsualPortsAlone(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	term := startServers(w, "3000, 5432", "--expose", "auto", "--quiet")
	term.Await("localhost:3000 leads to port 3000 inside")
	term.Await("to take that port anyway: postern expose 5432")
	other := regexp.MustCompile(`(localhost:\d+) leads to port 5432`).FindStringSubmatch(term.Text())[1]
	w.Outside("curl -sS localhost:3000 " + other).Prints("from insidefrom inside")
	w.Outside("curl -sS localhost:5432").Fails()
}

func TestExposeStaysUnderTheLimit(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	w.AdminPolicy(e2e.LimitWith(`expose = ["8000-8001"]`))
	for _, port := range []string{"8000-8002", "auto:3000"} {
		w.Inside("true", "--expose", port).Exits(125).Says("does not allow")
	}
	startServers(w, "3000", "--expose", "auto").Await("is not exposed")
	for _, port := range []string{"3000", "auto:3000"} {
		w.Postern("expose", port).Fails().Says("does not allow", e2e.LimitHelp)
	}
	w.Outside("curl -sS localhost:3000").Fails()
	w.Postern("expose", "8000:3000").Succeeds()
	w.Outside("curl -sS localhost:8000").Prints("from inside")
}

func TestExposeRefusesTheLandlockPosture(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	w.StartShell("--posture", "landlock")
	w.Postern("expose", "3000").Fails().Says("nothing inside can listen")
}
