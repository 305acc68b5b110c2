//go:build linux

package sandbox

import (
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/test/e2e"
	"github.com/postern/postern/internal/test/testnet"
)

const neighbourID = testnet.UserID + 1

// sharedMachine returns the world of an unprivileged user who has a neighbour.
func sharedMachine(t *testing.T) *e2e.World {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	if !testnet.HasUsers() {
		t.Skip("a second user takes root")
	}
	return w
}

// asNeighbour runs a script as another user of the machine.
func asNeighbour(w *e2e.World, script string) e2e.Result {
	w.Helper()
	cmd := w.Command("sh", "-c", script)
	cmd.Dir, cmd.Env = "/", []string{"PATH=" + e2e.SystemPath}
	cmd.SysProcAttr.Credential = &syscall.Credential{Uid: neighbourID, Gid: neighbourID}
	return w.Run(cmd)
}

func TestAnExposedPortServesOnlyItsOwnUser(t *testing.T) {
	w := sharedMachine(t)
	w.Write("index.html", "from inside")
	id := strconv.Itoa(neighbourID)
	p := w.Start(w.Sandboxed(devServer("0.0.0.0"), "--expose", "3000"))
	p.Expect("ready")
	for _, url := range []string{"127.0.0.1:3000", "[::1]:3000", "[::ffff:127.0.0.1]:3000"} {
		w.Outside("curl -sS http://" + url).Prints("from inside")
		asNeighbour(w, "curl -sS http://"+url).Fails().Omits("from inside")
	}
	p.Wait().Says("another user, "+id, "--expose-to "+id)
	w.WantLogged(audit.Event{Door: audit.ExposeDoor, Decision: audit.Deny, Reason: audit.WrongUser})

	for to, want := range map[string]string{id: "from inside", "all": "from inside", id + "1": ""} {
		p = w.Start(w.Sandboxed(devServer("0.0.0.0"), "--expose", "3000", "--expose-to", to))
		p.Expect("ready")
		asNeighbour(w, "curl -s http://localhost:3000").Prints(want)
		p.Wait()
	}
	w.Inside("true", "--expose", "3000", "--expose-to", "no-such-user").Exits(125).Says("no user")
}

func TestAttachServesOnlyItsOwnUser(t *testing.T) {
	w := sharedMachine(t)
	w.Policy(e2e.Credential("api", "api.test", "insecure = true"))
	serveSocket(w)
	id := strconv.Itoa(neighbourID)
	attach := func(flags ...string) (e2e.Shell, string) {
		r := w.StartShellWith(w.Command(attachLine(w, append(flags, "--", "sh", "-c", e2e.ShellScript)...)...))
		return r, "curl -sS -x " + strings.TrimSpace(r.Do("echo $HTTP_PROXY").Stdout) + " http://api.test/"
	}
	r, get := attach()
	asNeighbour(w, get).Fails()
	w.WantNoPackets()
	w.Outside(get).Prints("hello from api.test")
	r.Wait().Says("another user, "+id, "--allow-user "+id)

	r, get = attach("--allow-user", id)
	asNeighbour(w, get).Prints("hello from api.test")
	r.Wait()
}

func TestAnotherUserCannotSpendThePagesLink(t *testing.T) {
	w := sharedMachine(t)
	p := w.Start(w.Command(e2e.Binary(), "ui", "--no-open"))
	link, err := p.Stdout.ReadString('\n')
	w.Must(err)
	get := "curl -s -o /dev/null -w '%{http_code}' '" + strings.TrimSpace(link) + "'"
	asNeighbour(w, get).Prints("000")
	w.Outside(get).Prints("200")
	w.Must(p.Cmd.Process.Signal(syscall.SIGTERM))
	p.Wait()
}
