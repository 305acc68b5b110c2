//go:build linux

package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/miekg/dns"

	"github.com/postern/postern/audit"
)

func TestGatewayRefusesToStartOpen(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	dir, socket := w.path("~/ca"), w.path("~/keys/door")
	refuses := func(why string, flags ...string) {
		t.Helper()
		w.postern(append([]string{"serve"}, flags...)...).exits(125).says(why)
	}
	listen := []string{"--listen", "127.0.0.1:0", "--ca", dir}
	refuses("--socket or --listen is needed")
	refuses("only for clients that the policy identifies", listen...)
	refuses("the policy must say who is who", "--socket", socket, "--socket-mode", "0666")
	w.policy(byCertificate("alice", ""))
	refuses("postern ca init", listen...)
	w.postern("ca", "init", "--dir", dir).succeeds()
	w.postern("ca", "init", "--dir", dir).exits(1).says("clients may trust it")
	w.postern("ca", "cert", "--dir", dir).prints(strings.TrimSpace(w.read("~/ca/inspection.pem")))
	w.postern("ca", "cert", "--identity", "--dir", dir).prints(strings.TrimSpace(w.read("~/ca/identity.pem")))
	w.postern("ca", "client", "x", "--dir", dir, "--out", dir+"/identity").exits(1).says("would be lost")
	refuses("postern ca server", listen...)
	w.postern("ca", "server", "--dir", dir, "127.0.0.1").succeeds()
	w.outside("stat -c %a ~/ca/*.key").prints("600\n600\n600")
	refuses("give --dns-answer", "--listen", ":0", "--dns", "127.0.0.1:0", "--ca", dir)
	w.must(os.Chmod(dir+"/inspection.key", 0o644))
	refuses("every user can get at it", listen...)
	w.must(os.Chmod(dir+"/inspection.key", 0o440))

	// A replica needs no key that makes identities.
	w.must(os.Remove(dir + "/identity.key"))
	w.gateway().stop().succeeds()
}

func TestClientsSecretsAreCheckedAndHidden(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	w.makeCA()
	fromFile := func(path string) string {
		return byCertificate("alice", fmt.Sprintf("credential \"api\" {\n hosts = [\"api.test\"]\n secret = file(%q)\n}", path))
	}
	w.env = append(w.env, "KEY_B=the-key-of-bob")
	w.write("~/notes/key", "the-key-of-alice")
	const sees, look = "filesystem { read = [\"~/notes\"] }\nenvironment { pass = [\"KEY_B\"] }\n", "cat ~/notes/key; env"
	w.policy(sees)
	w.inside(look).says("the-key-of-alice", "the-key-of-bob")
	w.policy(sees + fromFile("~/notes/key") + byCertificate("bob", keyFor("KEY_B")))
	w.inside(look).omits("the-key-of")
	w.inside("curl -sS http://api.test/").says("no rule allows it")

	w.write("key", "planted")
	w.policy(fromFile(w.path("key")))
	w.postern("serve", "--socket", w.path("~/keys/door")).exits(125).says("which the sandbox could change")
	w.policy(byCertificate("bob", ""))
	g := w.gateway()
	w.policy(byCertificate("bob", "") + fromFile(w.path("key")))
	g.wantLogged("", audit.Kept, "client alice is not served")
	g.curl(w.clientCert("alice") + "https://api.test/").fails().says("407")
	g.stop().succeeds()

	w.policy("")
	w.write("postern.hcl", fromFile("~/notes/key"))
	w.postern("serve", "--trust", "--socket", w.path("~/keys/door")).exits(125).says("only from env() and store()")
	if len(w.net.Requests()) > 0 {
		t.Errorf("the origin got %v", w.net.Requests())
	}
}

func TestGatewayAsksInTheClientsName(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	w.makeCA()
	w.policy(byCertificate("alice", `ask "deploy" { hosts = ["deploy.test"] }`))
	g := w.gateway()
	g.trustRoots()
	waiting := w.start(w.command("sh", "-c", g.curlLine(w.clientCert("alice")+"https://deploy.test/")))
	w.postern("approve", w.awaitQuestion(1).ID).succeeds()
	waiting.wait().prints("hello from deploy.test")
	g.stop().succeeds()
	if asked := g.records(func(e audit.Event) bool { return e.Decision == audit.Ask }); len(asked) != 1 || asked[0].Client != "alice" {
		t.Errorf("the log has %+v", asked)
	}
}

func TestStrangersCannotFloodTheGatewaysLog(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	w.makeCA()
	w.policy(byCertificate("alice", ""))
	g := w.gateway()
	const tries = 100
	for range tries {
		line := g.dial("")
		line.get("http://open.test/", "")
		line.conn.Close()
	}
	g.stop().succeeds()
	logged := g.records(func(e audit.Event) bool { return e.Reason == audit.Unidentified })
	_, total := refusalsIn(logged, audit.Unidentified)
	if len(logged) == tries || total != tries {
		t.Errorf("%d lines account for %d of %d refusals", len(logged), total, tries)
	}
}

func TestGatewaysDNSOnlyNamesTheGateway(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	w.makeCA()
	w.policy(forEveryClient + byCertificate("alice", ""))
	g := w.gateway("--dns", "127.0.0.1:0", "--dns-answer", "203.0.113.7")
	conn, err := w.net.DialNear(g.dns)
	w.must(err)
	defer conn.Close()
	for name, want := range map[string]string{"Gateway.test.": "203.0.113.7", "open.test.": "NXDOMAIN", "data.leak.test.": "NXDOMAIN"} {
		reply, _, err := (&dns.Client{Timeout: patience}).ExchangeWithConn(new(dns.Msg).SetQuestion(name, dns.TypeA), &dns.Conn{Conn: conn})
		if w.must(err); !strings.Contains(reply.String(), want) {
			t.Errorf("want %s, got %s", want, reply)
		}
	}
	w.outside(python(`import socket
s = socket.socket(type=socket.SOCK_DGRAM)
s.sendto(b"id\1\0\0\1\0\0\0\0\0\0\7gateway\4test\0\0\1\0\1", ("127.0.0.1", ` + portOf(g.dns) + `))
print(socket.inet_ntoa(s.recv(512)[-4:]))`)).prints("203.0.113.7")
	g.stop().succeeds()
	w.silent()
	if g.records(func(e audit.Event) bool { return e.Kind == audit.DNS && e.Host == "data.leak.test" && e.Blocked() }) == nil {
		t.Error("the look-up is not in the log")
	}
}

func TestGatewayTakesSocketsFromSystemd(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	w.makeCA()
	uid := strings.TrimSpace(w.outside("id -u").stdout)
	w.policy(forEveryClient + byCertificate("alice", `peer { users = ["`+uid+`"] }`))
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
	g := w.startGateway(func(log string) *exec.Cmd {
		return w.command("python3", "-c", manager, binary(), "serve", "--ca", w.path("~/ca"), "--log", log, "--policy", w.path("~/.config/postern/policy.hcl"))
	})
	g.expect("READY=1")
	g.curl(w.clientCert("alice") + "https://open.test/").prints("hello from open.test")
	w.outside("curl -sS --unix-socket ~/keys/door http://open.test/").prints("hello from open.test")
	g.ask("/readyz").prints("ready\n200")
	g.stop().succeeds().prints("STOPPING=1")
	w.outside("test -S ~/keys/door").succeeds()
}

func TestPlainSocketHasMetrics(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	w.policy(forEveryClient)
	w.write("~/keys/.keep", "")
	const health = "127.0.0.1:9100" // the network is this test's own
	server := w.start(w.command(binary(), "serve", "--socket", w.path("~/keys/door"), "--health", health))
	w.eventually("it is ready", func() bool { return w.outside("curl -sf http://"+health+"/readyz").status == 0 })
	w.outside("curl -sS --unix-socket ~/keys/door http://open.test/ http://shut.test/; curl -sS http://"+health+"/metrics").says(
		`postern_decisions_total{client="",kind="http",decision="allow",reason="rule"} 1`,
		`postern_decisions_total{client="",kind="http",decision="deny",reason="no-rule"} 1`)
	w.must(server.cmd.Process.Signal(os.Interrupt))
	server.wait().succeeds()
}

func TestGatewayTakesARenewedCertificate(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	w.makeCA()
	w.policy(forEveryClient + byCertificate("alice", ""))
	g := w.gateway()
	port := portOf(g.addr)
	get := w.clientCert("alice") + fmt.Sprintf("--proxy https://renamed.test:%s --resolve renamed.test:%[1]s:127.0.0.1 http://open.test/", port)
	g.curl(get).exits(60)
	w.postern("ca", "server", "--dir", w.path("~/ca"), "renamed.test").succeeds()
	w.eventually("the new certificate is shown", func() bool { return g.curl(get).shows("hello from open.test") })
	g.stop().succeeds()
}

func TestLimitBindsGatewayClients(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	w.adminPolicy("")
	w.makeCA()
	w.clientCert("alice")
	w.policy(byCertificate("alice", `allow "both" { hosts = ["open.test", "outside.test"] }`))
	g := w.gateway()
	answers := func(url, want string) bool { return strings.Contains(g.dial("alice").get(url, ""), want) }
	if !answers("http://outside.test/", "200 hello") {
		t.Error("with no limit, the client's rule does not count")
	}
	w.adminPolicy(`limit { hosts = ["open.test"] }`)
	w.eventually("the limit binds", func() bool { return answers("http://outside.test/", "the admin's limit") })
	if !answers("http://open.test/", "200 hello") {
		t.Error("what is within the limit is refused")
	}
	g.stop().succeeds()
}

func TestNoProxyDoesNotLeadRoundTheAdminsGateway(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	const closedPort = forEveryClient + `upstream { proxy = "https://127.0.0.1:1" }` + "\n"
	w.env = append(w.env, "NO_PROXY=open.test")
	w.adminPolicy(closedPort)
	w.inside("curl -sS https://open.test/").prints("hello from open.test")
	w.adminPolicy(closedPort + `limit { hosts = ["open.test"] }`)
	w.inside("curl -sS https://open.test/").fails().says("can't be reached")
}
