//go:build linux

package e2e

import (
	"net/http"
	"os"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/audit"
)

func TestADecisionIsLoggedBeforeItIsActedOn(t *testing.T) {
	eachUser(t, func(w *world) {
		w.env = append(w.env, "API_KEY="+key)
		w.write("postern.hcl", "\n\n"+credential("api", "api.test", ""))
		log := w.path("~/run.jsonl")
		w.net.Mux.HandleFunc("/v1/issues", func(rw http.ResponseWriter, r *http.Request) { http.ServeFile(rw, r, log) })
		w.write("request", "url = \"https://api.test/v1/issues?q=query-value\"\nheader = \"X-A: header-value\"\ndata = body-text\n")
		w.inside("curl -sS -K request", "--trust", "--log", log).says(
			`"kind":"http","door":"proxy","decision":"allow","host":"api.test","port":443,"method":"POST","path":"/v1/issues",` +
				`"reason":"rule","rule":"credential.api","layer":"project","source":"postern.hcl:3","credential":"api"`)
		w.postern("log", "--json", "--file", log).says(`"kind":"result"`, `"status":200`).omits("query-value", "header-value", "body-text", key)
		w.postern("log", "verify", "--file", log).succeeds()
		if info, err := os.Stat(log); err != nil || info.Mode() != 0o600 {
			w.Errorf("the log is %v (%v)", info, err)
		}
	})
}

func TestAFullDiskStopsTheTraffic(t *testing.T) {
	eachUser(t, func(w *world) {
		disk := w.path("~/disk")
		w.must(os.Mkdir(disk, 0o777))
		w.must(unix.Mount("tmpfs", disk, "tmpfs", 0, "size=16k,mode=777"))
		w.Cleanup(func() { _ = unix.Unmount(disk, unix.MNT_DETACH) })
		log := disk + "/log"
		// Refusals use up what is left of the log's last page.
		p := w.start(w.sandboxed(`echo ready; read _; curl -s "https://other.test/[1-30]"
			curl -sS https://docs.test/ http://docs.test/; (`+noProxy+`curl -sS https://docs.test/); echo full; read _
			curl -sS https://docs.test/`, "--allow", "docs.test", "--log", log))
		p.expect("ready")
		if os.WriteFile(disk+"/filler", make([]byte, 32<<10), 0o600) == nil {
			w.Fatal("the disk is not full")
		}
		p.proceed()
		p.expect("postern: can't reach GET docs.test:80/: postern can't write its log, and does nothing unrecorded")
		p.expect("full")
		w.silent()
		w.inside("echo started", "--log", disk+"/second").exits(125).omits("started")

		w.must(os.Remove(disk + "/filler"))
		p.proceed()
		p.wait().prints("hello from docs.test").says("response 503", "while the log can't be written")
		w.postern("log", "verify", "--file", log).succeeds()
	})
}

func TestTheSummaryGivesALineThatWorks(t *testing.T) {
	eachUser(t, func(w *world) {
		w.policy("allow \"status\" {\nhosts = [\"status.test\"]\nmethods = [\"GET\"]\n}")
		const script = "curl -fs https://docs.test/; curl -fs https://docs.test/; curl -fs https://docs.test:8443/; curl -fs -d x https://status.test/api/x"
		r := w.inside(script).prints("").says("4 blocks in this run", "docs.test:443 (2 times)")
		if n := strings.Count(r.stderr, "postern: blocked"); n != 3 {
			w.Errorf("got %d notices:\n%s", n, r.stderr)
		}
		w.postern("log", "--blocked").says("postern allow status.test --method POST --path /api/x")
		if r := w.inside(script, "--quiet"); r.stderr != "" {
			w.Errorf("with --quiet: %s", r.stderr)
		}
		for line := range strings.Lines(r.stderr) {
			if _, command, ok := strings.Cut(line, "outside the sandbox: postern"); ok {
				w.outside(binary() + command).succeeds()
			}
		}
		w.inside(script).succeeds().omits("postern:")
		w.inside("curl -s -d x https://status.test/api/y").says("no rule allows")
	})
}

func TestTextFromTheSandboxIsInert(t *testing.T) {
	eachUser(t, func(w *world) {
		w.policy("allow \"status\" {\nhosts = [\"status.test\"]\nmethods = [\"GET\"]\n}")
		w.write("probe.sh", `curl -so /dev/null -d x 'https://status.test/$(reboot)'
			curl -so /dev/null -d x --request-target "/$(printf '\302\233')2J" https://status.test/`)
		w.inside("sh probe.sh").says("blocked").omits("postern allow", "\u009b")
		w.postern("log").says(`\u009b`).omits("\u009b")
	})
}

func TestServe(t *testing.T) {
	eachUser(t, func(w *world) {
		w.env = append(w.env, "API_KEY="+key)
		w.write("gateway.hcl", credential("api", "api.test", "")+`allow "docs" { hosts = ["docs.test"] }`)
		socket := w.path("~/p.sock")
		serve := func() *process {
			p := w.start(w.command("sh", "-c", "exec "+binary()+" serve --policy gateway.hcl --socket ~/p.sock 2>&1"))
			p.expect("postern: serving on " + socket + "; clients of inspected hosts must trust " + socket + ".ca.pem")
			return p
		}
		// One that was killed leaves its socket behind.
		p := serve()
		w.must(p.cmd.Process.Kill())
		p.wait()
		p = serve()
		if info, err := os.Stat(socket); err != nil || info.Mode().Perm() != 0o600 {
			w.Errorf("the socket is %v (%v)", info, err)
		}
		w.postern("serve", "--socket", socket).exits(125).says("in use")

		const curl = "curl -sS --unix-socket ~/p.sock "
		w.outside(curl + "--cacert ~/p.sock.ca.pem https://api.test/").prints("hello from api.test")
		w.wantKeyed("GET api.test/")
		w.outside(curl + "http://other.test/").says("no rule allows it")
		w.outside("POSTERN_SOCKET=~/p.sock " + python(doors[2]+`import ssl
s = ssl.create_default_context().wrap_socket(dial(443), server_hostname="docs.test")
s.send(b"GET / HTTP/1.0\r\nHost: docs.test\r\n\r\n"); print(s.recv(999))`)).says("hello from docs.test")

		w.must(p.cmd.Process.Signal(syscall.SIGTERM))
		p.wait().succeeds().says("postern allow other.test")
		w.logged(audit.Event{Door: audit.SocketDoor, Credential: "api"})
		w.postern("log", "verify").succeeds()
		w.outside("ls ~/p.sock*").fails()
	})
}
