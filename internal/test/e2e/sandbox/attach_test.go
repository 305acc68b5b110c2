//go:build linux

package sandbox

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/test/e2e"
)

const (
	withKey   = `curl -sS -H "Authorization: Bearer $API_KEY" https://api.test/`
	netrcFile = `files = { "~/.netrc" = "machine api.test password {placeholder}\n" }`
)

func TestAttachGivesAContainerTheDoor(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		w.Need("git")
		w.NeedPython("certifi")
		w.ServeGit()
		w.Policy(e2e.Credential("api", "api.test", netrcFile) + `allow "web" { hosts = ["web.test", "git.test"] }
			environment { set = { APP_ENV = "it's a test" } }`)
		s := serveSocket(w)
		w.Env = append(w.Env, "ALL_PROXY=http://elsewhere.test:1", "OWN=kept")
		r := w.StartShellWith(attached(w, withoutNetAdmin, e2e.ShellScript, "--env-file", w.Path("~/guest/env")))

		r.Do("curl -sS https://web.test/ http://web.test/").Prints("hello from web.test\nhello from web.test")
		r.Do(`curl -sS -x "socks5h://${HTTP_PROXY#http://}" https://web.test/`).Prints("hello from web.test")
		r.Do("git ls-remote https://git.test/git/repo.git").Says("refs/heads/main")
		r.Do(withKey + "curl").Prints("hello from api.test")
		r.Do(e2e.Python(`import certifi, ssl, urllib.request as u; print(u.urlopen("https://api.test/python", context=ssl.create_default_context(cafile=certifi.where())).status)`)).Prints("200")
		w.WantKeySentTo("GET api.test/curl", "GET api.test/python")
		r.Do(`echo "$OWN $APP_ENV ${ALL_PROXY-none}"; grep -c "$API_KEY" ~/.netrc`).Prints("kept it's a test none\n1")
		r.Do(`env -i PATH=/usr/bin:/bin sh -c '. "$0"; echo "$APP_ENV"; ` + withKey + `' ~/env`).Prints("it's a test\nhello from api.test")

		r.Do("curl -sS https://other.test/").Fails().Says("403")
		r.Do("postern why").Says("other.test")
		r.Do("curl -sS --noproxy '*' https://web.test/").Fails()

		// The search finds the key only once it has been planted.
		find := "grep -rlsFf " + w.Path("needle") + ` /proc/[0-9]*/environ /proc/[0-9]*/cmdline "$HOME" ` + w.Path("~/guest-tmp")
		w.Write("needle", e2e.Key+"\n")
		r.Do(`curl -sSf --unix-socket "$POSTERN_SOCKET" http://postern.invalid/attach/v1 >~/kit; grep -c "$API_KEY" ~/kit`).Prints("1")
		r.Do(find).Prints("")
		r.Do(`PLANTED=$(cat needle) sh -c '` + find + `; true'`).Says("/environ")

		r.Wait().Succeeds().Says("no DNS or catch-all", "CAP_NET_ADMIN").Omits("there is a network here")
		w.Outside("ls ~/guest-tmp; ls -A ~/guest").Prints(".keep\nkit")
		s.stop()
		w.WantLogged(audit.Event{Kind: audit.HTTP, Door: audit.SocketDoor, Path: "/curl", Credential: "api"})
	})
}

func TestAttachCatchesClientsThatIgnoreTheProxy(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		w.Need("dig")
		w.ServeTCP(":7000", func(c net.Conn) {
			fmt.Fprintln(c, "greeting")
			n, _ := io.Copy(io.Discard, c)
			fmt.Fprintln(c, "got", n)
		})
		parting := make(chan string, 1)
		w.ServeTCP(":7001", func(c net.Conn) {
			text, _ := io.ReadAll(c)
			parting <- string(text)
		})
		w.Net.Mux.Handle("/moved", http.RedirectHandler("https://store.test/file", http.StatusFound))
		w.Net.Record(`web.test. 60 IN TXT "forwarded"`)
		w.Policy(e2e.Credential("api", "api.test", "") + `allow "web" { hosts = ["web.test", "raw.test:7000", "raw.test:7001"] }
			allow "files" {
				hosts            = ["files.test"]
				follow_redirects = true
			}
			dns { forward = ["TXT"] }`)
		s := serveSocket(w)
		r := w.StartShellWith(attached(w, withNetAdmin, e2e.NoProxy+e2e.ShellScript))

		r.Do(`dig() { command dig +timeout=30 "$@"; }`)
		r.Do("curl -sS https://secret-word.test/").Fails().Says("resolve")
		r.Do("dig secret-word.test").Says("NXDOMAIN", "postern: no rule allows it")
		r.Do("curl -sS http://203.0.113.10/").Fails()
		r.Do("curl -sS http://[2001:db8::2]/").Fails()
		w.WantNoPackets()

		r.Do("curl -sS https://web.test/ http://web.test/").Prints("hello from web.test\nhello from web.test")
		r.Do(withKey).Prints("hello from api.test")
		w.WantKeySentTo("GET api.test/")
		r.Do("curl -sSL https://files.test/moved").Prints("hello from store.test")
		r.Do("dig +short web.test; dig +short +tcp @192.0.2.53 web.test; dig +short @127.0.0.11 web.test; dig +short -x 198.18.0.2; dig +short TXT web.test").
			Prints("198.18.0.2\n198.18.0.2\n198.18.0.2\nweb.test.\n\"forwarded\"")
		// The server speaks first, and answers after a half-close.
		r.Do(e2e.Python(`import socket; s = socket.create_connection(("raw.test", 7000)); f = s.makefile(); ` +
			`print(f.readline().strip()); s.sendall(bytes(3000000)); s.shutdown(socket.SHUT_WR); print(f.read())`)).Prints("greeting\ngot 3000000")
		r.Do("$ATTACH curl -sS https://web.test/").Says("another attach has DNS", "hello from web.test")
		r.Do("curl -sS https://web.test/").Prints("hello from web.test")

		r.Begin("exec " + e2e.Python(`import os, socket; socket.create_connection(("raw.test", 7001)).sendall(b"last words"); os._exit(0)`))
		r.Wait().Succeeds().Omits("no DNS", "there is a network here")
		if got := e2e.Receive(w, parting); got != "last words" {
			w.Errorf("the server got %q", got)
		}
		s.stop()
		w.WantLogged(audit.Event{Kind: audit.DNS, Host: "secret-word.test", Decision: audit.Deny})
		w.WantLogged(audit.Event{Kind: audit.DNS, Host: "web.test", Decision: audit.Allow, Rule: "allow.web"})
		w.WantLogged(audit.Event{Kind: audit.Connect, Host: "203.0.113.10", Decision: audit.Deny})
	})
}

// networkState sums up resolv.conf, IPv4's routes and addresses, and the loopback's IPv6 routes.
const networkState = `{ cat /proc/net/fib_trie /etc/resolv.conf; awk '$10 == "lo" { print $1, $2, $9 }' /proc/net/ipv6_route; } 2>/dev/null | cksum`

func TestAttachChangesOnlyANetworkThatLeadsNowhere(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, true)
	w.Policy(`allow "web" { hosts = ["web.test"] }`)
	serveSocket(w)

	// Root could change this network, which has a wire.
	before := strings.TrimSpace(w.Outside(networkState).Stdout)
	w.Run(w.Command(attachLine(w, "--quiet", "sh", "-c", networkState+"; curl -sS https://web.test/; "+e2e.NoProxy+"curl -sS https://other.test/")...)).
		Prints(before+"\nhello from web.test\nhello from other.test").Says("warning: there is a network here (near)", "--network none")

	r := w.StartShellWith(contained(w, withNetAdmin, "sh", "-c", e2e.ShellScript))
	r.Do(noCapabilities+"$ATTACH true").Exits(125).Says("the loopback is down", "ip link set lo up")
	direct := `$ATTACH sh -c '` + e2e.NoProxy + `curl -sS https://web.test/' 2>/dev/null`
	state := strings.TrimSpace(r.Do(loopbackUp + "; " + networkState).Stdout)
	r.Do(direct).Prints("hello from web.test")
	r.Do(networkState).Prints(state)
	// One that is killed leaves its routes, and the next one clears them.
	r.Do(`$ATTACH sh -c 'kill -KILL $PPID; exec sleep 60'`).Exits(137)
	r.Do(networkState).Omits(state)
	r.Do(direct).Prints("hello from web.test")
	r.Do(networkState).Prints(state)
}

func TestAttachFollowsItsServer(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		l := w.Net.ListenNear("tcp", "127.0.0.1:6379")
		go func() {
			_ = http.Serve(l, http.HandlerFunc(func(rw http.ResponseWriter, _ *http.Request) { fmt.Fprint(rw, "the host's") }))
		}()
		rules := e2e.Credential("api", "api.test", netrcFile) + `allow "web" { hosts = ["a.test", "b.test"] }` + "\n"
		w.Policy(rules)
		w.Postern("ca", "init", "--dir", w.Path("~/ca")).Succeeds()
		s := serveSocket(w, "--ca", w.Path("~/ca"))
		r := w.StartShellWith(attached(w, withNetAdmin, e2e.ShellScript))

		const local = "curl -sS http://localhost:6379/"
		const listening = "grep -qs ':18EB 0*:0000 0A' /proc/net/tcp /proc/net/tcp6" // curl can't tell a closed port from a quick reset
		r.Do(local).Fails()
		w.Policy(rules + `allow "cache" { hosts = ["localhost:6379"] }`)
		r.Do(until(local)).Prints("the host's")
		r.Do(listening).Succeeds()
		w.Policy(rules)
		r.Do(until("! " + listening)).Succeeds()

		r.Do("getent hosts a.test").Says("198.18.0.2")
		s.stop()
		r.Do("curl -sS http://a.test/").Says("can't reach postern serve at")
		r.Do("curl -sS --noproxy '*' http://b.test/").Fails()

		// With the same CA nothing has changed, and an address means what it meant.
		s = serveSocket(w, "--ca", w.Path("~/ca"))
		r.Do(until(withKey + " -f")).Prints("hello from api.test")
		r.Do("getent hosts b.test; curl -sS --noproxy '*' --resolve a.test:443:198.18.0.2 https://a.test/").Says("198.18.0.3", "hello from a.test")
		s.stop()

		// With a new one, the files follow and the variables can't.
		serveSocket(w)
		r.Do(until(`! grep -q "$API_KEY" ~/.netrc`)).Succeeds()
		r.Do(withKey).Says("holds a key that is not postern's")
		r.Do(`API_KEY=$(cut -d' ' -f4 ~/.netrc); ` + withKey).Prints("hello from api.test")
		r.Wait().Says("keep the old ones: the CA, API_KEY", "serve --ca DIR")
	})
}

func TestAttachGetsOnlyItsOwnClientsThings(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		uid := strings.TrimSpace(w.Outside("id -u").Stdout)
		blocks := func(own string) string {
			return fmt.Sprintf("client \"own\" {\npeer { users = [%q] }\n%s}\n", own, e2e.Credential("api", "api.test", "")) +
				fmt.Sprintf("client \"other\" {\npeer { users = [\"77\"] }\nallow \"db\" { hosts = [\"localhost:5432\"] }\n%s}\n",
					strings.Replace(e2e.Credential("theirs", "theirs.test", netrcFile), `env = "API_KEY"`, `env = "THEIR_KEY"`, 1))
		}
		w.Policy(blocks(uid))
		s := serveSocket(w, "--drain", "10m")
		r := w.StartShellWith(attached(w, withNetAdmin, e2e.NoProxy+e2e.ShellScript))
		r.Do(withKey).Prints("hello from api.test")
		w.WantKeySentTo("GET api.test/")
		r.Do(`curl -sS --unix-socket "$POSTERN_SOCKET" http://postern.invalid/attach/v1`).Says("API_KEY").Omits("THEIR_KEY", "netrc", ":5432", e2e.Key)
		r.Do("getent hosts theirs.test").Fails()
		s.stop() // which an attach that is only waiting does not hold up
		if e := w.WantLogged(audit.Event{Kind: audit.DNS, Host: "theirs.test", Decision: audit.Deny}); e.Client != "own" {
			w.Errorf("the question is logged for %q", e.Client)
		}
		r.Wait()

		w.Policy(blocks(uid + "1"))
		serveSocket(w)
		w.Run(attached(w, withNetAdmin, "echo ran")).Exits(125).Prints("").Says("no client block matches the uid " + uid)
	})
}

func TestAttachRunsItsCommandAsRunDoes(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	attach := func(args ...string) e2e.Result { return w.Run(contained(w, withNetAdmin, attachLine(w, args...)...)) }
	attach("true").Exits(125).Says("can't reach postern serve at", "no such file", "mount DIR")
	w.Postern("attach", "true").Exits(125).Says("one of --socket and --vsock")
	w.Postern("attach", "--vsock", "host:x", "true").Exits(125).Says("PORT or CID:PORT")
	w.Inside(`postern attach --socket "$POSTERN_SOCKET" true`).Exits(125).Says("the socket of a run")

	w.Policy(e2e.Credential("api", "api.test", netrcFile))
	serveSocket(w)
	w.Write("plain", "exit 9")
	attach("no-such-program").Exits(127).Says("command not found")
	attach("./plain").Exits(126)
	w.Must(os.Chmod(w.Path("plain"), 0o755))
	attach("./plain").Exits(9)
	attach("sh", "-c", "kill -USR1 $$").Exits(138)

	// The user's own files are never replaced.
	w.Write("~/guest/.netrc", "mine")
	attach("cat", w.Path("~/guest/.netrc")).Prints("mine").Says("~/.netrc has no placeholder")
	attach("--env-file", w.Path("~/guest/.netrc"), "true").Exits(125).Says("attach did not write it")
	w.Outside("cat ~/guest/.netrc; ls ~/guest-tmp").Prints("mine")

	r := w.StartShellWith(attached(w, withNetAdmin, e2e.ShellScript))
	r.Do(`echo $PPID; orphan=$(sh -c 'sleep 0.05 >/dev/null & echo $!'); ` + until("! test -e /proc/$orphan")).Succeeds().Prints("1")
	r.Do(`trap 'got=TERM' TERM; kill -TERM 1; ` + until(`test "$got" = TERM`)).Succeeds()
	r.Begin("exit 7")
	r.Wait().Exits(7)
}

func TestTheDevContainersFilesWork(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	w.Must(os.CopyFS(w.Path("example"), os.DirFS("../../../../examples/devcontainer")))
	w.Policy(w.Read("example/policy.hcl"))
	w.Env = append(w.Env, "TRACKER_TOKEN="+e2e.Key)
	serveSocket(w)
	w.Write("profile.sh", strings.ReplaceAll(w.Read("example/.devcontainer/profile.sh"), "/run/", w.Path("~/guest")+"/"))
	// An editor's shell has nothing from attach but the file.
	const editor = `. ./profile.sh; curl -sS -H "Authorization: Bearer $TRACKER_TOKEN" https://api.tracker.example/v1/issues`
	w.Run(contained(w, withNetAdmin, attachLine(w, "--env-file", w.Path("~/guest/postern.env"), "env", "-i", "PATH="+e2e.SystemPath, "sh", "-c", editor)...)).
		Prints("hello from api.tracker.example")
	w.WantKeySentTo("GET api.tracker.example/v1/issues")
}

func TestAttachSharesATerminal(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	serveSocket(w)
	w.Write("program.py", `import os, signal, sys
signal.signal(signal.SIGINT, lambda *_: os.write(1, b"interrupted\n"))
signal.signal(signal.SIGUSR1, lambda *_: os.write(1, b"marked\n"))
print("ready", flush=True)
for line in sys.stdin: os.kill(os.getppid(), signal.SIGUSR1)
`)
	term := w.OnTerminal(contained(w, withNetAdmin, attachLine(w, "python3", "program.py")...))
	term.Await("ready")
	term.Press("\x03")
	term.Await("interrupted")
	term.Press("\n")
	term.Await("marked")
	if n := strings.Count(term.Text(), "interrupted"); n != 1 {
		w.Errorf("Ctrl-C arrived %d times", n)
	}
}
