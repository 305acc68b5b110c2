//go:build linux

package fleet

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/miekg/dns"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/test/e2e"
)

func TestGatewayRefusesToStartOpen(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	dir, socket := w.Path("~/ca"), w.Path("~/keys/door")
	refuses := func(why string, flags ...string) {
		t.Helper()
		w.Postern(append([]string{"serve"}, flags...)...).Exits(125).Says(why)
	}
	listen := []string{"--listen", "127.0.0.1:0", "--ca", dir}
	refuses("--socket or --listen is needed")
	refuses("only for clients that the policy identifies", listen...)
	refuses("the policy must say who is who", "--socket", socket, "--socket-mode", "0666")
	w.Policy(byCertificate("alice", ""))
	refuses("postern ca init", listen...)
	w.Postern("ca", "init", "--dir", dir).Succeeds()
	w.Postern("ca", "init", "--dir", dir).Exits(1).Says("clients may trust it")
	w.Postern("ca", "cert", "--dir", dir).Prints(strings.TrimSpace(w.Read("~/ca/inspection.pem")))
	w.Postern("ca", "cert", "--identity", "--dir", dir).Prints(strings.TrimSpace(w.Read("~/ca/identity.pem")))
	w.Postern("ca", "client", "x", "--dir", dir, "--out", dir+"/identity").Exits(1).Says("would be lost")
	refuses("postern ca server", listen...)
	w.Postern("ca", "server", "--dir", dir, "127.0.0.1").Succeeds()
	w.Outside("stat -c %a ~/ca/*.key").Prints("600\n600\n600")
	refuses("give --dns-answer", "--listen", ":0", "--dns", "127.0.0.1:0", "--ca", dir)
	w.Must(os.Chmod(dir+"/inspection.key", 0o644))
	refuses("every user can get at it", listen...)
	w.Must(os.Chmod(dir+"/inspection.key", 0o440))

	// A replica needs no key that makes identities.
	w.Must(os.Remove(dir + "/identity.key"))
	newGateway(w).stop().Succeeds()
}

func TestClientsSecretsAreCheckedAndHidden(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	makeCA(w)
	fromFile := func(path string) string {
		return byCertificate("alice", fmt.Sprintf("credential \"api\" {\n hosts = [\"api.test\"]\n secret = file(%q)\n}", path))
	}
	w.Env = append(w.Env, "KEY_B=the-key-of-bob")
	w.Write("~/notes/key", "the-key-of-alice")
	const sees, look = "filesystem { read = [\"~/notes\"] }\nenvironment { pass = [\"KEY_B\"] }\n", "cat ~/notes/key; env"
	w.Policy(sees)
	w.Inside(look).Says("the-key-of-alice", "the-key-of-bob")
	w.Policy(sees + fromFile("~/notes/key") + byCertificate("bob", keyFor("KEY_B")))
	w.Inside(look).Omits("the-key-of")
	w.Inside("curl -sS http://api.test/").Says("no rule allows it")

	w.Write("key", "planted")
	w.Policy(fromFile(w.Path("key")))
	w.Postern("serve", "--socket", w.Path("~/keys/door")).Exits(125).Says("which the sandbox could change")
	w.Policy(byCertificate("bob", ""))
	g := newGateway(w)
	w.Policy(byCertificate("bob", "") + fromFile(w.Path("key")))
	g.wantLogged("", audit.Kept, "client alice is not served")
	g.curl(clientCert(w, "alice") + "https://api.test/").Fails().Says("407")
	g.stop().Succeeds()

	w.Policy("")
	w.Write("postern.hcl", fromFile("~/notes/key"))
	w.Postern("serve", "--trust", "--socket", w.Path("~/keys/door")).Exits(125).Says("only from env() and store()")
	if len(w.Net.Requests()) > 0 {
		t.Errorf("the origin got %v", w.Net.Requests())
	}
}

func TestGatewayAsksInTheClientsName(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	makeCA(w)
	w.Policy(byCertificate("alice", `ask "deploy" { hosts = ["deploy.test"] }`))
	g := newGateway(w)
	g.trustRoots()
	waiting := w.Start(w.Command("sh", "-c", g.curlLine(clientCert(w, "alice")+"https://deploy.test/")))
	w.Postern("approve", w.AwaitQuestion(1).ID).Succeeds()
	waiting.Wait().Prints("hello from deploy.test")
	g.stop().Succeeds()
	if asked := g.records(func(e audit.Event) bool { return e.Decision == audit.Ask }); len(asked) != 1 || asked[0].Client != "alice" {
		t.Errorf("the log has %+v", asked)
	}
}

func TestStrangersCannotFloodTheGatewaysLog(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	makeCA(w)
	w.Policy(byCertificate("alice", ""))
	g := newGateway(w)
	const tries = 100
	for range tries {
		line := g.dial("")
		line.get("http://open.test/", "")
		line.conn.Close()
	}
	g.stop().Succeeds()
	logged := g.records(func(e audit.Event) bool { return e.Reason == audit.Unidentified })
	_, total := e2e.RefusalsIn(logged, audit.Unidentified)
	if len(logged) == tries || total != tries {
		t.Errorf("%d lines account for %d of %d refusals", len(logged), total, tries)
	}
}

func TestGatewaysDNSOnlyNamesTheGateway(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	makeCA(w)
	w.Policy(forEveryClient + byCertificate("alice", ""))
	g := newGateway(w, "--dns", "127.0.0.1:0", "--dns-answer", "203.0.113.7")
	conn, err := w.Net.DialNear(g.dns)
	w.Must(err)
	defer conn.Close()
	for name, want := range map[string]string{"Gateway.test.": "203.0.113.7", "open.test.": "NXDOMAIN", "data.leak.test.": "NXDOMAIN"} {
		reply, _, err := (&dns.Client{Timeout: e2e.Timeout}).ExchangeWithConn(new(dns.Msg).SetQuestion(name, dns.TypeA), &dns.Conn{Conn: conn})
		if w.Must(err); !strings.Contains(reply.String(), want) {
			t.Errorf("want %s, got %s", want, reply)
		}
	}
	w.Outside(e2e.Python(`import socket
s = socket.socket(type=socket.SOCK_DGRAM)
s.sendto(b"id\1\0\0\1\0\0\0\0\0\0\7gateway\4test\0\0\1\0\1", ("127.0.0.1", ` + portOf(g.dns) + `))
print(socket.inet_ntoa(s.recv(512)[-4:]))`)).Prints("203.0.113.7")
	g.stop().Succeeds()
	w.WantNoPackets()
	if g.records(func(e audit.Event) bool { return e.Kind == audit.DNS && e.Host == "data.leak.test" && e.Blocked() }) == nil {
		t.Error("the look-up is not in the log")
	}
}

func TestGatewayTakesSocketsFromSystemd(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	makeCA(w)
	uid := strings.TrimSpace(w.Outside("id -u").Stdout)
	w.Policy(forEveryClient + byCertificate("alice", `peer { users = ["`+uid+`"] }`))
	// It does what sd_listen_fds(3) and sd_notify(3) say that a service manager does.
	const manager = `import os, socket, sys
keys = os.path.expanduser("~/keys/")
passed = [socket.create_server(("127.0.0.1", 0)), socket.create_server(("127.0.0.1", 0)), socket.create_server(keys + "door", family=socket.AF_UNIX)]
assert [s.fileno() for s in passed] == [3, 4, 5]
notices = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
notices.bind(keys + "notify")
if os.fork() == 0:
    for s in passed: s.close()
    notices.settimeout(120)
    for _ in range(2): print(notices.recv(100).decode(), flush=True)
    os._exit(0)
for s in passed: s.set_inheritable(True)
os.environ.update(LISTEN_PID=str(os.getpid()), LISTEN_FDS="3", LISTEN_FDNAMES="postern.socket:health:postern.socket", NOTIFY_SOCKET=keys + "notify")
os.execv(sys.argv[1], sys.argv[1:])`
	g := startGateway(w, func(log string) *exec.Cmd {
		return w.Command("python3", "-c", manager, e2e.Binary(), "serve", "--ca", w.Path("~/ca"), "--log", log, "--policy", w.Path("~/.config/postern/policy.hcl"))
	})
	g.Expect("READY=1")
	g.curl(clientCert(w, "alice") + "https://open.test/").Prints("hello from open.test")
	w.Outside("curl -sS --unix-socket ~/keys/door http://open.test/").Prints("hello from open.test")
	g.ask("/readyz").Prints("ready\n200")
	g.stop().Succeeds().Prints("STOPPING=1")
	w.Outside("test -S ~/keys/door").Succeeds()
}

func TestPlainSocketHasMetrics(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	w.Policy(forEveryClient)
	w.Write("~/keys/.keep", "")
	const health = "127.0.0.1:9100" // the network is this test's own
	server := w.Start(w.Command(e2e.Binary(), "serve", "--socket", w.Path("~/keys/door"), "--health", health))
	w.Eventually("it is ready", func() bool { return w.Outside("curl -sf http://"+health+"/readyz").Status == 0 })
	w.Outside("curl -sS --unix-socket ~/keys/door http://open.test/ http://shut.test/; curl -sS http://"+health+"/metrics").Says(
		`postern_decisions_total{client="",kind="http",decision="allow",reason="rule"} 1`,
		`postern_decisions_total{client="",kind="http",decision="deny",reason="no-rule"} 1`)
	w.Must(server.Cmd.Process.Signal(os.Interrupt))
	server.Wait().Succeeds()
}

func TestGatewayTakesARenewedCertificate(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	makeCA(w)
	w.Policy(forEveryClient + byCertificate("alice", ""))
	g := newGateway(w)
	port := portOf(g.addr)
	get := clientCert(w, "alice") + fmt.Sprintf("--proxy https://renamed.test:%s --resolve renamed.test:%[1]s:127.0.0.1 http://open.test/", port)
	g.curl(get).Exits(60)
	w.Postern("ca", "server", "--dir", w.Path("~/ca"), "renamed.test").Succeeds()
	w.Eventually("the new certificate is shown", func() bool { return g.curl(get).Shows("hello from open.test") })
	g.stop().Succeeds()
}

func TestLimitBindsGatewayClients(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	w.AdminPolicy("")
	makeCA(w)
	clientCert(w, "alice")
	w.Policy(byCertificate("alice", `allow "both" { hosts = ["open.test", "outside.test"] }`))
	g := newGateway(w)
	answers := func(url, want string) bool { return strings.Contains(g.dial("alice").get(url, ""), want) }
	if !answers("http://outside.test/", "200 hello") {
		t.Error("with no limit, the client's rule does not count")
	}
	w.AdminPolicy(`limit { hosts = ["open.test"] }`)
	w.Eventually("the limit binds", func() bool { return answers("http://outside.test/", "the admin's limit") })
	if !answers("http://open.test/", "200 hello") {
		t.Error("what is within the limit is refused")
	}
	g.stop().Succeeds()
}

func TestNoProxyDoesNotLeadRoundTheAdminsGateway(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	const closedPort = forEveryClient + `upstream { proxy = "https://127.0.0.1:1" }` + "\n"
	w.Env = append(w.Env, "NO_PROXY=open.test")
	w.AdminPolicy(closedPort)
	w.Inside("curl -sS https://open.test/").Prints("hello from open.test")
	w.AdminPolicy(closedPort + `limit { hosts = ["open.test"] }`)
	w.Inside("curl -sS https://open.test/").Fails().Says("can't be reached")
}
