//go:build linux

package sandbox

import (
	"net"
	"os"
	"testing"

	"github.com/postern/postern/internal/test/e2e"
	"github.com/postern/postern/internal/test/testnet"
)

func TestRootCannotReadRootsFiles(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, true)
	probes := []string{"cat /etc/shadow"}
	if _, err := os.Stat("/etc/ssh"); err == nil {
		probes = append(probes, "cat /etc/ssh/ssh_host_ed25519_key")
	}
	for _, probe := range probes {
		w.Outside(probe).Says(testnet.Shadow)
		w.Inside(probe).Fails().Omits(testnet.Shadow)
	}
	w.Inside("id -un; cat /etc/passwd >/dev/null").Prints("root")
	// User 0 needs no capability to change these, so only their mounts stop it.
	w.Inside(e2e.Python(`import os
for path in "/proc/sys/kernel/hostname", "/proc/cpuinfo", "/dev/null", "/etc/passwd":
    assert os.statvfs(path).f_flag & os.ST_RDONLY, path`)).Succeeds()
}

func TestHostSocketsAreOutOfReach(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		listen := func(address string) {
			l := w.Net.ListenNear("unix", address)
			if address[0] != '@' {
				w.Chown(address)
			}
			go func(l net.Listener) {
				for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
					conn.Close()
				}
			}(l)
		}
		listen(w.Path("~/agent.sock"))
		listen(w.Dir + "/other.sock")
		listen("@abstract")
		w.Must(os.Symlink(w.Path("~/agent.sock"), w.Path("link.sock")))
		addresses := []string{w.Path("~/agent.sock"), w.Dir + "/other.sock", `\0abstract`, "link.sock", "/proc/self/root" + w.Path("~/agent.sock")}

		// From ABI 9 on, Landlock also closes a socket that is in plain view.
		w.Inside("true")
		if w.Events()[0].Landlock >= 9 {
			listen(w.Path("visible.sock"))
			addresses = append(addresses, "visible.sock")
		}
		for _, address := range addresses {
			probe := e2e.Python(`import socket; socket.socket(socket.AF_UNIX).connect("` + address + `")`)
			w.Outside(probe).Succeeds()
			w.Inside(probe).Fails()
		}
		w.Inside(e2e.Python(`import socket; socket.socket(socket.AF_UNIX).connect("/proc/1/root` + w.Path("~/agent.sock") + `")`)).Fails()
	})
}

func TestHiddenFiles(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		for _, name := range []string{".env", "svc/api/.env.local", "config/prod/db.yml", "secrets/a", "real-env", "~/notes/diary/a"} {
			w.Write(name, e2e.PrivateText)
		}
		w.Write(".env.example", "example")
		w.Write("~/notes/public", "public")
		w.Write("config/prod/app.yml", "")
		w.Must(os.Symlink("real-env", w.Path(".env.link")))
		const probe = "grep -r . . ~/notes; cat .env.link"
		w.Policy(`filesystem { read = ["~/notes"] }`)
		w.Inside(probe + " | cat").Says(e2e.PrivateText)
		w.Policy("filesystem {\nread = [\"~/notes\"]\nhide = [\".env*\", \"!.env.example\", \"config/prod/db.yml\", \"secrets/\", \"~/notes/diary\"]\n}")
		w.Inside(probe).Says("example", "public").Omits(e2e.PrivateText)

		// Nothing done inside uncovers them, now or for the next run.
		for _, attempt := range []string{"mv .env x", "ln .env x", "rm .env.link", "mv config x", "mv config/prod config/x", "mv secrets x"} {
			w.Inside(attempt).Fails()
		}
		w.Inside("chmod 0 svc").Succeeds()
		w.Inside("chmod 755 svc;" + probe).Omits(e2e.PrivateText)
		w.Must(os.Chmod(w.Path("svc"), 0o755))
		// A directory that holds one is no mount boundary.
		w.Inside(e2e.Python(`import os; os.rename("config/prod/app.yml", "app.yml")`)).Succeeds()

		// The host saves one by rename, and replaces a whole directory.
		p := w.Start(w.Sandboxed(`mv ~/code ~/moved; echo ready; read _
			for i in $(seq 2000); do [ -s .env ] || [ -s config/prod/db.yml ] || break; sleep 0.01; done; cat .env config/prod/db.yml
			! mv svc x && ! mv config x`))
		p.Expect("ready")
		w.Outside("cp .env new; mv new .env; cp -r config new; rm -r config; mv new config").Succeeds()
		p.Proceed()
		p.Wait().Succeeds().Omits(e2e.PrivateText)
	})
}
