//go:build linux

package e2e

import (
	"net/http/cgi"
	"os/exec"
	"strings"
	"testing"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/test/testnet"
)

// serveGit serves a repository with one commit at /git/repo.git, with git's own server.
func (w *world) serveGit() {
	w.need("git")
	w.outside(`set -e; cd; git init -q -b main seed; cd seed; echo content >file; git add .
		git -c user.name=t -c user.email=t@example.test commit -qm first
		git clone -q --bare . ../served/repo.git; git -C ../served/repo.git config http.receivepack true`).succeeds()
	w.write("~/server.gitconfig", "[safe]\ndirectory = *\n")
	git, err := exec.LookPath("git")
	w.must(err)
	w.net.Mux.Handle("/git/", &cgi.Handler{
		Path: git, Args: []string{"http-backend"}, Root: "/git",
		Env: []string{"GIT_PROJECT_ROOT=" + w.path("~/served"), "GIT_HTTP_EXPORT_ALL=1", "GIT_CONFIG_GLOBAL=" + w.path("~/server.gitconfig")},
	})
}

func TestClientsReachAnAllowedHost(t *testing.T) {
	clients := []struct{ script, want string }{
		{"curl -sS https://docs.test/", "hello from docs.test"},
		{"curl -sS --http1.1 https://docs.test/", "hello from docs.test"},
		{"curl -sS http://docs.test/", "hello from docs.test"},
		{python(`import urllib.request as u; print(u.urlopen("https://docs.test/").read().decode())`), "hello from docs.test"},
		{`set -e; git clone -q https://docs.test/git/repo.git /tmp/r; cd /tmp/r; git push -q origin main:b$POSTERN_RUN; cat file`, "content"},
	}
	eachUser(t, func(w *world) {
		w.serveGit()
		for _, carriage := range []string{"", "inspect = true"} {
			w.policy("allow \"docs\" {\nhosts = [\"docs.test\"]\n" + carriage + "\n}")
			for door, prefix := range map[audit.Door]string{audit.ProxyDoor: "", audit.DirectDoor: noProxy} {
				for _, c := range clients {
					w.inside(prefix + c.script).succeeds().prints(c.want).omits("postern:")
					w.logged(audit.Event{Door: door, Decision: audit.Allow, Host: "docs.test", Rule: "allow.docs"})
				}
			}
		}
	})
}

func TestTLSIsEndedOnlyForAReason(t *testing.T) {
	const issuer = "curl -sSv https://docs.test/ 2>&1 | grep issuer:"
	eachUser(t, func(w *world) {
		w.inside(issuer, "--allow", "docs.test").says(testnet.Issuer)
		w.policy("allow \"docs\" {\nhosts = [\"docs.test\"]\nmethods = [\"GET\"]\n}")
		w.inside(issuer).says("postern CA")

		// The system bundle alone is enough for a client that reads no variable.
		w.inside("env -i curl -sS https://docs.test/").prints("hello from docs.test")
		w.inside(python(`import ssl, socket
c = ssl.create_default_context(); c.verify_flags |= ssl.VERIFY_X509_STRICT
c.wrap_socket(socket.create_connection(("docs.test", 443)), server_hostname="docs.test")`)).succeeds()

		w.write("other-ca.pem", string(w.net.CA()))
		w.inside("curl -sS --cacert other-ca.pem https://docs.test/").fails().says("must trust postern's CA")
		w.logged(audit.Event{Kind: audit.Result, Reason: audit.Handshake})
	})
}

func TestTheSocketIsADoor(t *testing.T) {
	eachUser(t, func(w *world) {
		for _, scheme := range []string{"http", "https"} {
			curl := noProxy + `curl -sS --unix-socket "$POSTERN_SOCKET" ` + scheme
			w.inside(curl+"://docs.test/", "--allow", "docs.test").prints("hello from docs.test")
			w.logged(audit.Event{Door: audit.SocketDoor, Decision: audit.Allow, Host: "docs.test"})
			w.inside(curl+"://other.test/", "--allow", "docs.test").omits("hello")
			w.logged(audit.Event{Door: audit.SocketDoor, Decision: audit.Deny, Host: "other.test"})
		}
		if got := strings.Join(w.net.Questions(), " "); got != "docs.test" {
			w.Errorf("DNS was asked about %s", got)
		}
	})
}

func TestProcessesInsideReachEachOther(t *testing.T) {
	eachUser(t, func(w *world) {
		w.inside(python(`import multiprocessing, os, pty, socket
for family, address in [(socket.AF_INET, ("0.0.0.0", 80)), (socket.AF_INET, ("127.0.0.1", 3000)),
                        (socket.AF_UNIX, "/tmp/s"), (socket.AF_UNIX, "s"), (socket.AF_UNIX, "\0s")]:
    server = socket.socket(family); server.bind(address); server.listen()
    client = socket.socket(family); client.connect(address); client.send(b"x")
    assert server.accept()[0].recv(1) == b"x"
assert socket.gethostbyname(socket.gethostname()) == "127.0.0.1"
assert os.ttyname(pty.openpty()[1]) == "/dev/pts/0"
print(multiprocessing.Pool(2).map(abs, [-1, -2]))`)).prints("[1, 2]").omits("postern:")
		w.silent()
	})
}
