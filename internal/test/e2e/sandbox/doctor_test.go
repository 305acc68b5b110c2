//go:build linux

package e2e

import (
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/cli/doctor"
)

type diagnosis = map[string]doctor.Status

func TestDoctorWhereAllWorks(t *testing.T) {
	eachUser(t, func(w *world) {
		before := w.tree(w.home)
		r := lesserMachine{world: w}.diagnosed(0, diagnosis{
			"user namespace": doctor.OK, "mounts": doctor.OK, "network": doctor.OK, "tproxy": doctor.OK,
			"seccomp": doctor.OK, "seccomp notifications": doctor.OK,
		})
		if after := w.tree(w.home); !r.Postures.Landlock || !slices.Equal(before, after) {
			w.Errorf("the postures are %+v, and the home went from %q to %q", r.Postures, before, after)
		}
		overlay := slices.ContainsFunc(r.Checks, func(c doctor.Check) bool { return c.Step == "overlay" && c.Status == doctor.OK })
		review := w.inside("true", "--review")
		review.check(overlay == (review.status == 0), "--review to work if, and only if, doctor says so")
		w.silent()

		w.inside("postern doctor").exits(1).says("inside postern's sandbox")
		w.inside("postern run true").exits(125)
	})
}

func TestDoctorWithoutUserNamespaces(t *testing.T) {
	eachUser(t, func(w *world) {
		m := w.underBubblewrap("--disable-userns")
		const remedy = "remedy: start postern outside that sandbox"
		m.inside("echo started").exits(125).says("step that failed: user namespace", remedy, "--posture landlock").omits("started\n")
		r := m.diagnosed(1, diagnosis{"user namespace": doctor.Failed, "mounts": doctor.Untried, "seccomp": doctor.OK, "seccomp notifications": doctor.OK})
		if !r.Postures.Landlock || !strings.HasSuffix(r.Verdict, remedy) {
			w.Errorf("got %+v", r)
		}
		m.postern("doctor").exits(1).says("is weaker; it works here.\n" + r.Verdict + "\n")
	})
}

func TestDoctorNamesTheStepThatFails(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	w.underBubblewrap().inside("echo ran").prints("ran")
	for _, c := range []struct {
		machine      lesserMachine
		step, remedy string
	}{
		// As under Ubuntu's AppArmor, the namespace is made, and its first use fails.
		{w.failingCall(unix.SYS_SETHOSTNAME, nil, unix.EPERM), "user namespace", "remedy: "},
		{w.underBubblewrap("--ro-bind", "/dev/null", "/proc/version"), "mounts", "/proc"},
		{w.failingCall(unix.SYS_SOCKET, map[uint32]uint32{0: unix.AF_NETLINK}, unix.EPERM), "network", "seccomp"},
		{w.failingCall(unix.SYS_LANDLOCK_CREATE_RULESET, nil, unix.EOPNOTSUPP), "Landlock", "lsm="},
		{w.failingCall(unix.SYS_SECCOMP, nil, unix.EINVAL), "seccomp", "allow the seccomp system call"},
	} {
		c.machine.inside("touch ran").exits(125).says("step that failed: "+c.step+",", "remedy: ", c.remedy)
		want := diagnosis{"user namespace": doctor.OK, "seccomp": doctor.OK}
		want[c.step] = doctor.Failed
		if r := c.machine.diagnosed(1, want); !strings.Contains(r.Verdict, c.remedy) {
			w.Errorf("without %s, the verdict is %q", c.step, r.Verdict)
		}
	}
	if _, err := os.Stat(w.path("ran")); err == nil {
		w.Error("a command ran in spite of a step that failed")
	}

	m := w.failingCall(unix.SYS_SETXATTR, nil, unix.EOPNOTSUPP)
	m.diagnosed(0, diagnosis{"overlay": doctor.Failed})
	m.inside("true", "--review").exits(125).says("step that failed: overlay", "XDG_STATE_HOME")
}

func TestDoctorWithOlderLandlock(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	w.write("~/.ssh/key", "made-up key")
	w.outside("cat ~/.ssh/key").prints("made-up key")
	kernel := doctor.Gather().LandlockABI
	for abi, lacks := range map[int]string{1: "renamed", 2: "truncated", 5: "kill(0)", 8: "socket"} {
		if abi > kernel {
			continue
		}
		m := w.answeringLandlockABI(abi)
		m.postern("doctor").succeeds().says("limited  Landlock", fmt.Sprintf("ABI %d: ", abi), lacks)
		r := m.inside("cat ~/.ssh/key; curl -sS http://a.test/; touch made && echo wrote").says("No such file", "no rule allows", "wrote")
		r.check(r.shows("forbids renaming") == (abi == 1), "a warning at ABI 1 alone").omits("made-up key")
		if e := w.logged(audit.Event{Kind: audit.Run}); e.Landlock != abi {
			w.Errorf("at ABI %d, the log says %d", abi, e.Landlock)
		}
	}
	w.silent()
}

func TestDoctorWithTheListenerTaken(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	m := w.holdingTheListener()
	if r := m.diagnosed(0, diagnosis{"seccomp": doctor.OK, "seccomp notifications": doctor.Failed}); r.Postures.Landlock {
		w.Error("doctor offers the landlock posture, which needs the listener")
	}
	w.policy(`audit { record = ["exec"] }`)
	m.inside("echo ran").prints("ran").says("programs are not recorded")
	w.policy(`commands { deny = ["terraform *"] }`)
	w.inside("echo ran").prints("ran")
	m.inside("echo ran").exits(125).prints("").says("step that failed: seccomp notifications", "holds the one seccomp listener")
}

func TestDoctorWithoutTproxy(t *testing.T) {
	eachUser(t, func(w *world) {
		m := w.lackingNftables()
		m.diagnosed(0, diagnosis{"tproxy": doctor.Failed, "network": doctor.OK})
		greet := func(text string, l net.Listener) {
			for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
				_, _ = io.WriteString(conn, text)
				conn.Close()
			}
		}
		go greet("far", w.net.Listen(":5432"))
		go greet("far", w.net.Listen(":7000"))
		go greet("near", w.net.ListenNear("tcp", "127.0.0.1:5432"))
		go greet("near", w.net.ListenNear("tcp", "127.0.0.1:7000"))
		read := func(host string, port int) string {
			return python(fmt.Sprintf("import socket; print(socket.create_connection((%q, %d)).recv(9).decode())", host, port))
		}
		const rules = `allow "some" { hosts = ["a.test", "a.test:5432", "localhost:5432", "a.test:3000"%s] }`
		w.policy(fmt.Sprintf(rules, ""))
		w.inside("true").omits("tproxy")

		run := w.startLive(m.sandboxed(liveScript, "--expose", "3000"))
		run.do(noProxy + "curl -sS https://a.test/").succeeds()
		run.do(read("a.test", 5432)).prints("far")
		run.do(read("localhost", 5432)).prints("near")
		run.do(python(`import socket; socket.create_server(("", 3000))`)).succeeds()
		run.do(read("a.test", 7000)).says("refused").fails()
		run.do(noProxy + "curl -sS https://b.test/").fails()
		w.policy(fmt.Sprintf(rules, `, "a.test:7000"`))
		w.eventually("the new port is open", func() bool { return run.do(read("a.test", 7000)).shows("far") })
		// A port that is open for one host leads to no other.
		run.do(read("127.0.0.1", 7000)).omits("near")
		run.do(read("203.0.113.9", 7000)).omits("far")
		run.wait().says("lacks nftables tproxy")
		w.logged(audit.Event{Kind: audit.Connect, Door: audit.DirectDoor, Decision: audit.Allow, Host: "a.test", Port: 443})
		w.logged(audit.Event{Kind: audit.Connect, Door: audit.DirectDoor, Decision: audit.Deny, Host: "127.0.0.1", Port: 7000})
		w.logged(audit.Event{Kind: audit.Connect, Door: audit.DirectDoor, Decision: audit.Deny, Host: "203.0.113.9", Port: 7000})

		var many []string
		for port := range 70 {
			many = append(many, fmt.Sprintf(`"a.test:%d"`, 6990+port))
		}
		w.policy(`allow "many" { hosts = [` + strings.Join(many, ", ") + `] }`)
		m.inside(read("a.test", 7000)).prints("far").says("ports above 7053")
	})
}

func TestDoctorPrintsAProfileForTheRealPath(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	program, err := filepath.EvalSymlinks(binary())
	w.must(err)
	w.must(os.Symlink(program, w.path("link")))
	w.outside("./link doctor --apparmor").succeeds().says(`"` + program + `" flags=(unconfined)`)
	w.outside("cp link copy && ./copy doctor --apparmor").succeeds().says("others than root can replace " + w.path("copy"))
	w.outside("mv copy 'p*' && './p*' doctor --apparmor").exits(1).prints("").says("can't name")

	// What the profile allows, the sandbox refuses.
	w.outside("unshare --user true").succeeds()
	w.inside("unshare --user true").fails()
	w.inside("unshare --user true", "--posture", "landlock").fails()
}
