//go:build linux

package e2e

import (
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/test/testnet"
)

const neighbourID = testnet.UserID + 1

// sharedMachine returns the world of an unprivileged user who has a neighbour.
func sharedMachine(t *testing.T) *world {
	t.Parallel()
	w := newWorld(t, false)
	if !testnet.HasUsers() {
		t.Skip("a second user takes root")
	}
	return w
}

// asNeighbour runs a script as another user of the machine.
func (w *world) asNeighbour(script string) result {
	w.Helper()
	cmd := w.command("sh", "-c", script)
	cmd.Dir, cmd.Env = "/", []string{"PATH=" + systemPath}
	cmd.SysProcAttr.Credential = &syscall.Credential{Uid: neighbourID, Gid: neighbourID}
	return w.run(cmd)
}

func TestAnExposedPortServesOnlyItsOwnUser(t *testing.T) {
	w := sharedMachine(t)
	w.write("index.html", "from inside")
	id := strconv.Itoa(neighbourID)
	p := w.start(w.sandboxed(devServer("0.0.0.0"), "--expose", "3000"))
	p.expect("ready")
	for _, url := range []string{"127.0.0.1:3000", "[::1]:3000", "[::ffff:127.0.0.1]:3000"} {
		w.outside("curl -sS http://" + url).prints("from inside")
		w.asNeighbour("curl -sS http://" + url).fails().omits("from inside")
	}
	p.wait().says("another user, "+id, "--expose-to "+id)
	w.logged(audit.Event{Door: audit.ExposeDoor, Decision: audit.Deny, Reason: audit.WrongUser})

	for to, want := range map[string]string{id: "from inside", "all": "from inside", id + "1": ""} {
		p = w.start(w.sandboxed(devServer("0.0.0.0"), "--expose", "3000", "--expose-to", to))
		p.expect("ready")
		w.asNeighbour("curl -s http://localhost:3000").prints(want)
		p.wait()
	}
	w.inside("true", "--expose", "3000", "--expose-to", "no-such-user").exits(125).says("no user")
}

func TestAttachServesOnlyItsOwnUser(t *testing.T) {
	w := sharedMachine(t)
	w.policy(credential("api", "api.test", "insecure = true"))
	w.serveSocket()
	id := strconv.Itoa(neighbourID)
	attach := func(flags ...string) (liveRun, string) {
		r := w.startLive(w.command(w.attachLine(append(flags, "--", "sh", "-c", liveScript)...)...))
		return r, "curl -sS -x " + strings.TrimSpace(r.do("echo $HTTP_PROXY").stdout) + " http://api.test/"
	}
	r, get := attach()
	w.asNeighbour(get).fails()
	w.silent()
	w.outside(get).prints("hello from api.test")
	r.wait().says("another user, "+id, "--allow-user "+id)

	r, get = attach("--allow-user", id)
	w.asNeighbour(get).prints("hello from api.test")
	r.wait()
}

func TestAnotherUserCannotSpendThePagesLink(t *testing.T) {
	w := sharedMachine(t)
	p := w.start(w.command(binary(), "ui", "--no-open"))
	link, err := p.stdout.ReadString('\n')
	w.must(err)
	get := "curl -s -o /dev/null -w '%{http_code}' '" + strings.TrimSpace(link) + "'"
	w.asNeighbour(get).prints("000")
	w.outside(get).prints("200")
	w.must(p.cmd.Process.Signal(syscall.SIGTERM))
	p.wait()
}

func TestGatewaysClientsGetNothingOfTheOperators(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	w.makeCA()
	w.env = append(w.env, "MINE="+key)
	personal := keyFor("MINE") + `
		mode = "monitor"
		use  = ["pypi", "cargo"]
		allow "mine" { hosts = ["mine.test"] }
		deny "never" { hosts = ["never.test"] }
		environment { set = { PERSONAL = "yes" } }
		client "ci" {
			allow "answered" { hosts = ["answered.test"] }
		}
		`
	w.policy(personal)
	w.postern("allow", "workspace.test").succeeds()
	w.write("~/gateway.hcl", "use = [\"pypi\"]\n"+`allow "all" { hosts = ["open.test", "never.test"] }`+"\n"+byCertificate("ci", ""))
	g, ci := w.gateway("--policy", w.path("~/gateway.hcl")), w.clientCert("ci")
	check := func() {
		for _, host := range []string{"api.test", "mine.test", "workspace.test", "unnamed.test", "index.crates.io"} {
			g.curl(ci+"http://"+host+"/").says("no rule allows it", "knows you as ci").omits("postern allow")
		}
		g.curl(ci + "https://api.test/").fails()
		g.curl(ci + "http://never.test/").says("never").omits("hello")
		g.curl(ci + "http://open.test/ http://answered.test/").prints("hello from open.test\nhello from answered.test")
		g.curl(ci + "http://postern.invalid/attach/v1").says("roots").omits("PERSONAL")
	}
	check()
	g.curl(ci + "https://pypi.org/simple/")
	if g.records(func(e audit.Event) bool { return e.Host == "pypi.org" && e.Decision == audit.Allow }) == nil {
		t.Error("a preset that both policies use is lost")
	}
	w.policy(personal + `allow "later" { hosts = ["unnamed.test"] }`)
	g.wantLogged("", audit.Reloaded, "")
	check()
	g.stop().succeeds()

	// The operator can still name that file as the gateway's.
	w.policy(keyFor("MINE") + byCertificate("ci", ""))
	g = w.gateway()
	g.curl(ci + "https://api.test/").prints("hello from api.test")
	w.wantKeyed("GET api.test/")
	g.stop().succeeds()
}
