//go:build linux

package e2e

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/postern/postern/audit"
)

// devServer serves the workspace on port 3000 of an address of the sandbox, until a line comes on stdin.
func devServer(address string) string {
	return python(fmt.Sprintf(`import http.server, socket, sys, threading
class Server(http.server.ThreadingHTTPServer):
    address_family = socket.AF_INET6 if ":" in %q else socket.AF_INET
server = Server((%[1]q, 3000), http.server.SimpleHTTPRequestHandler)
threading.Thread(target=server.serve_forever, daemon=True).start()
print("ready", flush=True); sys.stdin.readline()`, address))
}

func TestExposedPorts(t *testing.T) {
	eachUser(t, func(w *world) {
		w.write("index.html", "from inside")
		p := w.start(w.sandboxed(devServer("0.0.0.0")))
		p.expect("ready")
		w.outside("curl -sS http://localhost:3000/").fails()
		p.wait()

		for _, address := range []string{"127.0.0.1", "::1", "0.0.0.0"} {
			p = w.start(w.sandboxed(devServer(address), "--expose", "3000", "--expose", "8000:3000", "--expose", "4000"))
			p.expect("ready")
			for _, url := range []string{"127.0.0.1:3000", "[::1]:3000", "localhost:8000"} {
				w.outside("curl -sS http://" + url).prints("from inside")
			}
			w.outside("curl -sS http://192.0.2.1:3000/").says("onnect").fails()
			w.outside("curl -sS http://localhost:4000/").fails()
			w.inside("true", "--expose", "3000").exits(125).says("port 3000", "address already in use", "HOST_PORT:3000")
			// A client that stays does not keep the run.
			idle, err := w.net.DialNear("127.0.0.1:3000")
			w.must(err)
			p.wait().succeeds()
			idle.Close()
			w.logged(audit.Event{Kind: audit.Connect, Door: audit.ExposeDoor, Port: 3000})
			w.logged(audit.Event{Kind: audit.Result, Port: 4000, Reason: audit.Unreachable})
			w.postern("log", "verify").succeeds()
		}
		w.silent()

		for _, bad := range []string{"0", "70000", "web", "0.0.0.0:3000:3000", "3000:", "5353:53"} {
			w.inside("echo started", "--expose", bad).exits(125).omits("started")
		}
		// The two would lead to each other for ever.
		w.inside("true", "--expose", "3000", "--allow", "localhost:3000").exits(125).says("localhost rule")
	})
}

func TestAnExposedPortCarriesAHalfClose(t *testing.T) {
	eachUser(t, func(w *world) {
		p := w.start(w.sandboxed(python(`import socket
server = socket.create_server(("127.0.0.1", 3000)); print("ready", flush=True)
c = server.accept()[0]; c.sendall(c.makefile("rb").read() * 2)`), "--expose", "3000"))
		p.expect("ready")
		conn, err := w.net.DialNear("127.0.0.1:3000")
		w.must(err)
		defer conn.Close()
		_, err = conn.Write(make([]byte, 1<<20))
		w.must(err)
		if tcp, ok := conn.(*net.TCPConn); ok {
			w.must(tcp.CloseWrite())
		}
		// The server exits as soon as it has written.
		if n, err := io.Copy(io.Discard, conn); n != 2<<20 || err != nil {
			w.Errorf("got %d bytes, %v", n, err)
		}
		p.wait().succeeds()
	})
}

func TestServersInsideNeedNoRule(t *testing.T) {
	eachUser(t, func(w *world) {
		w.write("index.html", "ok")
		urls := strings.Fields("localhost 127.0.0.1 0.0.0.0 $(hostname) app.localhost")
		client := `python3 -c 'import sys, urllib.request as u; print(*(u.urlopen("http://%s:3000" % h).read().decode() for h in sys.argv[1:]))' ` + strings.Join(urls, " ")
		w.inside("mkfifo /tmp/done; " + devServer("0.0.0.0") + " <>/tmp/done | { read _; " + client + "; echo >/tmp/done; }").
			prints("ok ok ok ok ok").omits("postern:")
		w.silent()
	})
}

func TestAGrantedSocket(t *testing.T) {
	eachUser(t, func(w *world) {
		for _, name := range []string{"~/run/db.sock", "~/run/other.sock", "~/run/docker.sock", "near.sock"} {
			w.write(name+".txt", "")
			l := w.net.ListenNear("unix", w.path(name))
			w.must(os.Chmod(w.path(name), 0o666))
			go func() {
				_ = http.Serve(l, http.HandlerFunc(func(rw http.ResponseWriter, _ *http.Request) { fmt.Fprintln(rw, "reached", name) }))
			}()
		}
		const try = `for s in ~/run/db.sock ~/run/other.sock near.sock; do curl -s --unix-socket $s http://localhost/; done; ls ~/run/*.txt 2>/dev/null`
		w.inside(try).prints("")
		w.policy(`filesystem { sockets = ["~/run/db.sock", "near.sock"] }`)
		w.inside(try).prints("reached ~/run/db.sock\nreached near.sock").omits("WARNING")

		// A socket in the workspace can't be turned into another.
		w.inside("rm near.sock; ln -s ~/run/other.sock near.sock").succeeds()
		w.inside(try).exits(125).says("a link that the sandbox can change")

		w.policy(`filesystem { sockets = ["~/run/docker.sock"] }`)
		w.inside("true", "--quiet").succeeds().says("WARNING", "Docker", "OUTSIDE the sandbox")
		w.postern("check").succeeds().says("WARNING")
		w.write("postern.hcl", `filesystem { sockets = ["~/run/docker.sock"] }`)
		w.postern("trust").says("connects to the host's sockets: ~/run/docker.sock", "WARNING")
	})
}

func TestAUserWhomPasswdLacksHasAName(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	w.net.Replace("/etc/passwd", "root:x:0:0::/root:/bin/sh\n")
	w.env = append(w.env, "USER=someone")
	w.outside("id -un").fails()
	w.inside("id -un; id -un 0; readlink -f /var/run").prints("someone\nroot\n/run")
}

func TestATunnelEndsWithItsClient(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	// The server ignores the end of the client's data.
	ended := make(chan struct{}, 1)
	w.serveTCP(":7000", func(c net.Conn) { _, _ = io.Copy(io.Discard, c); ended <- struct{}{}; <-t.Context().Done() })
	log := w.path("~/run.jsonl")
	p := w.start(w.sandboxed(python(doors[2]+"dial(7000).close()")+"; read _", "--allow", "docs.test:7000", "--log", log))
	receive(w, ended)
	w.eventually("the tunnel is closed", func() bool { return strings.Contains(w.read(log), `"kind":"result"`) })
	p.wait()
}
