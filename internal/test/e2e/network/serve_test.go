//go:build linux

package network

import (
	"os"
	"syscall"
	"testing"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/test/e2e"
)

func TestServe(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		w.Env = append(w.Env, "API_KEY="+e2e.Key)
		w.Write("gateway.hcl", e2e.Credential("api", "api.test", "")+`allow "docs" { hosts = ["docs.test"] }`)
		socket := w.Path("~/p.sock")
		serve := func() *e2e.Process {
			p := w.Start(w.Command("sh", "-c", "exec "+e2e.Binary()+" serve --policy gateway.hcl --socket ~/p.sock 2>&1"))
			p.Expect("postern: serving on " + socket + "; clients of inspected hosts must trust " + socket + ".ca.pem")
			return p
		}
		// One that was killed leaves its socket behind.
		p := serve()
		w.Must(p.Cmd.Process.Kill())
		p.Wait()
		p = serve()
		if info, err := os.Stat(socket); err != nil || info.Mode().Perm() != 0o600 {
			w.Errorf("the socket is %v (%v)", info, err)
		}
		w.Postern("serve", "--socket", socket).Exits(125).Says("in use")

		const curl = "curl -sS --unix-socket ~/p.sock "
		w.Outside(curl + "--cacert ~/p.sock.ca.pem https://api.test/").Prints("hello from api.test")
		w.WantKeySentTo("GET api.test/")
		w.Outside(curl + "http://other.test/").Says("no rule allows it")
		w.Outside("POSTERN_SOCKET=~/p.sock " + e2e.Python(doors[2]+`import ssl
s = ssl.create_default_context().wrap_socket(dial(443), server_hostname="docs.test")
s.send(b"GET / HTTP/1.0\r\nHost: docs.test\r\n\r\n"); print(s.recv(999))`)).Says("hello from docs.test")

		w.Must(p.Cmd.Process.Signal(syscall.SIGTERM))
		p.Wait().Succeeds().Says("postern allow other.test")
		w.WantLogged(audit.Event{Door: audit.SocketDoor, Credential: "api"})
		w.Postern("log", "verify").Succeeds()
		w.Outside("ls ~/p.sock*").Fails()
	})
}
