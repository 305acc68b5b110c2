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

const (
	withKey   = `curl -sS -H "Authorization: Bearer $API_KEY" https://api.test/`
	netrcFile = `files = { "~/.netrc" = "machine api.test password {placeholder}\n" }`
)

func TestAttachGivesAContainerTheDoor(t *testing.T) {
	eachUser(t, func(w *world) {
		w.need("git")
		w.needPython("certifi")
		w.serveGit()
		w.policy(credential("api", "api.test", netrcFile) + `allow "web" { hosts = ["web.test", "git.test"] }
			environment { set = { APP_ENV = "it's a test" } }`)
		s := w.serveSocket()
		w.env = append(w.env, "ALL_PROXY=http://elsewhere.test:1", "OWN=kept")
		r := w.startLive(w.attached(withoutNetAdmin, liveScript, "--env-file", w.path("~/guest/env")))

		r.do("curl -sS https://web.test/ http://web.test/").prints("hello from web.test\nhello from web.test")
		r.do(`curl -sS -x "socks5h://${HTTP_PROXY#http://}" https://web.test/`).prints("hello from web.test")
		r.do("git ls-remote https://git.test/git/repo.git").says("refs/heads/main")
		r.do(withKey + "curl").prints("hello from api.test")
		r.do(python(`import certifi, ssl, urllib.request as u; print(u.urlopen("https://api.test/python", context=ssl.create_default_context(cafile=certifi.where())).status)`)).prints("200")
		w.wantKeyed("GET api.test/curl", "GET api.test/python")
		r.do(`echo "$OWN $APP_ENV ${ALL_PROXY-none}"; grep -c "$API_KEY" ~/.netrc`).prints("kept it's a test none\n1")
		r.do(`env -i PATH=/usr/bin:/bin sh -c '. "$0"; echo "$APP_ENV"; ` + withKey + `' ~/env`).prints("it's a test\nhello from api.test")

		r.do("curl -sS https://other.test/").fails().says("403")
		r.do("postern why").says("other.test")
		r.do("curl -sS --noproxy '*' https://web.test/").fails()

		// The search finds the key only once it has been planted.
		find := "grep -rlsFf " + w.path("needle") + ` /proc/[0-9]*/environ /proc/[0-9]*/cmdline "$HOME" ` + w.path("~/guest-tmp")
		w.write("needle", key+"\n")
		r.do(`curl -sSf --unix-socket "$POSTERN_SOCKET" http://postern.invalid/attach/v1 >~/kit; grep -c "$API_KEY" ~/kit`).prints("1")
		r.do(find).prints("")
		r.do(`PLANTED=$(cat needle) sh -c '` + find + `; true'`).says("/environ")

		r.wait().succeeds().says("no DNS or catch-all", "CAP_NET_ADMIN").omits("there is a network here")
		w.outside("ls ~/guest-tmp; ls -A ~/guest").prints(".keep\nkit")
		s.stop()
		w.logged(audit.Event{Kind: audit.HTTP, Door: audit.SocketDoor, Path: "/curl", Credential: "api"})
	})
}

func TestAttachCatchesClientsThatIgnoreTheProxy(t *testing.T) {
	eachUser(t, func(w *world) {
		w.need("dig")
		w.serveTCP(":7000", func(c net.Conn) {
			fmt.Fprintln(c, "greeting")
			n, _ := io.Copy(io.Discard, c)
			fmt.Fprintln(c, "got", n)
		})
		parting := make(chan string, 1)
		w.serveTCP(":7001", func(c net.Conn) {
			text, _ := io.ReadAll(c)
			parting <- string(text)
		})
		w.net.Mux.Handle("/moved", http.RedirectHandler("https://store.test/file", http.StatusFound))
		w.net.Record(`web.test. 60 IN TXT "forwarded"`)
		w.policy(credential("api", "api.test", "") + `allow "web" { hosts = ["web.test", "raw.test:7000", "raw.test:7001"] }
			allow "files" {
				hosts            = ["files.test"]
				follow_redirects = true
			}
			dns { forward = ["TXT"] }`)
		s := w.serveSocket()
		r := w.startLive(w.attached(withNetAdmin, noProxy+liveScript))

		r.do(`dig() { command dig +timeout=30 "$@"; }`)
		r.do("curl -sS https://secret-word.test/").fails().says("resolve")
		r.do("dig secret-word.test").says("NXDOMAIN", "postern: no rule allows it")
		r.do("curl -sS http://203.0.113.10/").fails()
		r.do("curl -sS http://[2001:db8::2]/").fails()
		w.silent()

		r.do("curl -sS https://web.test/ http://web.test/").prints("hello from web.test\nhello from web.test")
		r.do(withKey).prints("hello from api.test")
		w.wantKeyed("GET api.test/")
		r.do("curl -sSL https://files.test/moved").prints("hello from store.test")
		r.do("dig +short web.test; dig +short +tcp @192.0.2.53 web.test; dig +short @127.0.0.11 web.test; dig +short -x 198.18.0.2; dig +short TXT web.test").
			prints("198.18.0.2\n198.18.0.2\n198.18.0.2\nweb.test.\n\"forwarded\"")
		// The server speaks first, and answers after a half-close.
		r.do(python(`import socket; s = socket.create_connection(("raw.test", 7000)); f = s.makefile(); ` +
			`print(f.readline().strip()); s.sendall(bytes(3000000)); s.shutdown(socket.SHUT_WR); print(f.read())`)).prints("greeting\ngot 3000000")
		r.do("$ATTACH curl -sS https://web.test/").says("another attach has DNS", "hello from web.test")
		r.do("curl -sS https://web.test/").prints("hello from web.test")

		r.begin("exec " + python(`import os, socket; socket.create_connection(("raw.test", 7001)).sendall(b"last words"); os._exit(0)`))
		r.wait().succeeds().omits("no DNS", "there is a network here")
		if got := receive(w, parting); got != "last words" {
			w.Errorf("the server got %q", got)
		}
		s.stop()
		w.logged(audit.Event{Kind: audit.DNS, Host: "secret-word.test", Decision: audit.Deny})
		w.logged(audit.Event{Kind: audit.DNS, Host: "web.test", Decision: audit.Allow, Rule: "allow.web"})
		w.logged(audit.Event{Kind: audit.Connect, Host: "203.0.113.10", Decision: audit.Deny})
	})
}

// networkState sums up resolv.conf, IPv4's routes and addresses, and the loopback's IPv6 routes.
const networkState = `{ cat /proc/net/fib_trie /etc/resolv.conf; awk '$10 == "lo" { print $1, $2, $9 }' /proc/net/ipv6_route; } 2>/dev/null | cksum`

func TestAttachChangesOnlyANetworkThatLeadsNowhere(t *testing.T) {
	t.Parallel()
	w := newWorld(t, true)
	w.policy(`allow "web" { hosts = ["web.test"] }`)
	w.serveSocket()

	// Root could change this network, which has a wire.
	before := strings.TrimSpace(w.outside(networkState).stdout)
	w.run(w.command(w.attachLine("--quiet", "sh", "-c", networkState+"; curl -sS https://web.test/; "+noProxy+"curl -sS https://other.test/")...)).
		prints(before+"\nhello from web.test\nhello from other.test").says("warning: there is a network here (near)", "--network none")

	r := w.startLive(w.contained(withNetAdmin, "sh", "-c", liveScript))
	r.do(noCapabilities+"$ATTACH true").exits(125).says("the loopback is down", "ip link set lo up")
	direct := `$ATTACH sh -c '` + noProxy + `curl -sS https://web.test/' 2>/dev/null`
	state := strings.TrimSpace(r.do(loopbackUp + "; " + networkState).stdout)
	r.do(direct).prints("hello from web.test")
	r.do(networkState).prints(state)
	// One that is killed leaves its routes, and the next one clears them.
	r.do(`$ATTACH sh -c 'kill -KILL $PPID; exec sleep 60'`).exits(137)
	r.do(networkState).omits(state)
	r.do(direct).prints("hello from web.test")
	r.do(networkState).prints(state)
}

func TestAttachFollowsItsServer(t *testing.T) {
	eachUser(t, func(w *world) {
		l := w.net.ListenNear("tcp", "127.0.0.1:6379")
		go func() {
			_ = http.Serve(l, http.HandlerFunc(func(rw http.ResponseWriter, _ *http.Request) { fmt.Fprint(rw, "the host's") }))
		}()
		rules := credential("api", "api.test", netrcFile) + `allow "web" { hosts = ["a.test", "b.test"] }` + "\n"
		w.policy(rules)
		w.makeCA()
		s := w.serveSocket("--ca", w.path("~/ca"))
		r := w.startLive(w.attached(withNetAdmin, liveScript))

		const local = "curl -sS http://localhost:6379/"
		const listening = "grep -qs ':18EB 0*:0000 0A' /proc/net/tcp /proc/net/tcp6" // curl can't tell a closed port from a quick reset
		r.do(local).fails()
		w.policy(rules + `allow "cache" { hosts = ["localhost:6379"] }`)
		r.do(until(local)).prints("the host's")
		r.do(listening).succeeds()
		w.policy(rules)
		r.do(until("! " + listening)).succeeds()

		r.do("getent hosts a.test").says("198.18.0.2")
		s.stop()
		r.do("curl -sS http://a.test/").says("can't reach postern serve at")
		r.do("curl -sS --noproxy '*' http://b.test/").fails()

		// With the same CA nothing has changed, and an address means what it meant.
		s = w.serveSocket("--ca", w.path("~/ca"))
		r.do(until(withKey + " -f")).prints("hello from api.test")
		r.do("getent hosts b.test; curl -sS --noproxy '*' --resolve a.test:443:198.18.0.2 https://a.test/").says("198.18.0.3", "hello from a.test")
		s.stop()

		// With a new one, the files follow and the variables can't.
		w.serveSocket()
		r.do(until(`! grep -q "$API_KEY" ~/.netrc`)).succeeds()
		r.do(withKey).says("holds a key that is not postern's")
		r.do(`API_KEY=$(cut -d' ' -f4 ~/.netrc); ` + withKey).prints("hello from api.test")
		r.wait().says("keep the old ones: the CA, API_KEY", "serve --ca DIR")
	})
}

func TestAttachGetsOnlyItsOwnClientsThings(t *testing.T) {
	eachUser(t, func(w *world) {
		uid := strings.TrimSpace(w.outside("id -u").stdout)
		blocks := func(own string) string {
			return fmt.Sprintf("client \"own\" {\npeer { users = [%q] }\n%s}\n", own, credential("api", "api.test", "")) +
				fmt.Sprintf("client \"other\" {\npeer { users = [\"77\"] }\nallow \"db\" { hosts = [\"localhost:5432\"] }\n%s}\n",
					strings.Replace(credential("theirs", "theirs.test", netrcFile), `env = "API_KEY"`, `env = "THEIR_KEY"`, 1))
		}
		w.policy(blocks(uid))
		s := w.serveSocket("--drain", "10m")
		r := w.startLive(w.attached(withNetAdmin, noProxy+liveScript))
		r.do(withKey).prints("hello from api.test")
		w.wantKeyed("GET api.test/")
		r.do(`curl -sS --unix-socket "$POSTERN_SOCKET" http://postern.invalid/attach/v1`).says("API_KEY").omits("THEIR_KEY", "netrc", ":5432", key)
		r.do("getent hosts theirs.test").fails()
		s.stop() // which an attach that is only waiting does not hold up
		if e := w.logged(audit.Event{Kind: audit.DNS, Host: "theirs.test", Decision: audit.Deny}); e.Client != "own" {
			w.Errorf("the question is logged for %q", e.Client)
		}
		r.wait()

		w.policy(blocks(uid + "1"))
		w.serveSocket()
		w.run(w.attached(withNetAdmin, "echo ran")).exits(125).prints("").says("no client block matches the uid " + uid)
	})
}

func TestAttachRunsItsCommandAsRunDoes(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	attach := func(args ...string) result { return w.run(w.contained(withNetAdmin, w.attachLine(args...)...)) }
	attach("true").exits(125).says("can't reach postern serve at", "no such file", "mount DIR")
	w.postern("attach", "true").exits(125).says("one of --socket and --vsock")
	w.postern("attach", "--vsock", "host:x", "true").exits(125).says("PORT or CID:PORT")
	w.inside(`postern attach --socket "$POSTERN_SOCKET" true`).exits(125).says("the socket of a run")

	w.policy(credential("api", "api.test", netrcFile))
	w.serveSocket()
	w.write("plain", "exit 9")
	attach("no-such-program").exits(127).says("command not found")
	attach("./plain").exits(126)
	w.must(os.Chmod(w.path("plain"), 0o755))
	attach("./plain").exits(9)
	attach("sh", "-c", "kill -USR1 $$").exits(138)

	// The user's own files are never replaced.
	w.write("~/guest/.netrc", "mine")
	attach("cat", w.path("~/guest/.netrc")).prints("mine").says("~/.netrc has no placeholder")
	attach("--env-file", w.path("~/guest/.netrc"), "true").exits(125).says("attach did not write it")
	w.outside("cat ~/guest/.netrc; ls ~/guest-tmp").prints("mine")

	r := w.startLive(w.attached(withNetAdmin, liveScript))
	r.do(`echo $PPID; orphan=$(sh -c 'sleep 0.05 >/dev/null & echo $!'); ` + until("! test -e /proc/$orphan")).succeeds().prints("1")
	r.do(`trap 'got=TERM' TERM; kill -TERM 1; ` + until(`test "$got" = TERM`)).succeeds()
	r.begin("exit 7")
	r.wait().exits(7)
}

func TestTheDevContainersFilesWork(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	w.must(os.CopyFS(w.path("example"), os.DirFS("../../../examples/devcontainer")))
	w.policy(w.read("example/policy.hcl"))
	w.env = append(w.env, "TRACKER_TOKEN="+key)
	w.serveSocket()
	w.write("profile.sh", strings.ReplaceAll(w.read("example/.devcontainer/profile.sh"), "/run/", w.path("~/guest")+"/"))
	// An editor's shell has nothing from attach but the file.
	const editor = `. ./profile.sh; curl -sS -H "Authorization: Bearer $TRACKER_TOKEN" https://api.tracker.example/v1/issues`
	w.run(w.contained(withNetAdmin, w.attachLine("--env-file", w.path("~/guest/postern.env"), "env", "-i", "PATH="+systemPath, "sh", "-c", editor)...)).
		prints("hello from api.tracker.example")
	w.wantKeyed("GET api.tracker.example/v1/issues")
}

func TestAttachSharesATerminal(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	w.serveSocket()
	w.write("program.py", `import os, signal, sys
signal.signal(signal.SIGINT, lambda *_: os.write(1, b"interrupted\n"))
signal.signal(signal.SIGUSR1, lambda *_: os.write(1, b"marked\n"))
print("ready", flush=True)
for line in sys.stdin: os.kill(os.getppid(), signal.SIGUSR1)
`)
	term := w.onTerminal(w.contained(withNetAdmin, w.attachLine("python3", "program.py")...))
	term.await("ready")
	term.press("\x03")
	term.await("interrupted")
	term.press("\n")
	term.await("marked")
	if n := strings.Count(term.text(), "interrupted"); n != 1 {
		w.Errorf("Ctrl-C arrived %d times", n)
	}
}
