//go:build linux

package e2e

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/test/escapeprobe"
)

// withoutNamespaces runs a command on a host that allows no user namespaces.
func (w *world) withoutNamespaces(args ...string) *exec.Cmd {
	w.need("bwrap")
	return w.command(append([]string{"bwrap", "--unshare-user", "--disable-userns", "--dev-bind", "/", "/", "--"}, args...)...)
}

func landlockRun(script string, flags ...string) []string {
	return slices.Concat([]string{binary(), "run", "--posture", "landlock"}, flags, []string{"--", "sh", "-c", script})
}

func (w *world) landlocked(script string, flags ...string) result {
	w.Helper()
	return w.run(w.withoutNamespaces(landlockRun(script, flags...)...))
}

// withCallFailing runs a command under a seccomp filter that fails one system call.
func (w *world) withCallFailing(call int, errno unix.Errno, args ...string) result {
	w.Helper()
	return w.run(w.withoutNamespaces(append([]string{"python3", "-c", fmt.Sprintf(`import ctypes, os, struct, sys
rules = ctypes.create_string_buffer(struct.pack("HBBI" * 4, 0x20, 0, 0, 0, 0x15, 0, 1, %d, 6, 0, 0, 0x50000 | %d, 6, 0, 0, 0x7fff0000))
assert ctypes.CDLL(None).prctl(22, 2, struct.pack("HP", 4, ctypes.addressof(rules))) == 0
os.execv(sys.argv[1], sys.argv[1:])`, call, errno)}, args...)...))
}

// ownTemp gives postern a directory in which the test can see what is left.
func (w *world) ownTemp() string {
	dir := filepath.Join(w.dir, "t")
	w.must(os.Mkdir(dir, 0o700))
	w.own(dir)
	w.env = append(w.env, "TMPDIR="+dir)
	return dir
}

func TestTheLandlockPostureIsNeverChosenSilently(t *testing.T) {
	eachUser(t, func(w *world) {
		w.run(w.withoutNamespaces(binary(), "run", "echo", "ran")).exits(125).prints("").says("can't create namespaces", "--posture landlock")
		w.landlocked("echo ran; exit 7").exits(7).prints("ran").says("landlock posture: ")
		if first := w.events()[0]; first.Posture != "landlock" || first.Landlock < 2 {
			w.Errorf("the log begins with %+v", first)
		}
		w.inside("echo ran", "--posture", "weak").exits(125).prints("").says("full or landlock")
	})
}

func TestTheLandlockPostureKeepsTheHostOutOfReach(t *testing.T) {
	eachUser(t, func(w *world) {
		closed := w.path("~/closed")
		w.write("~/closed/shown/file", "")
		w.write("probes.py", escapeprobe.Script)
		w.policy(`filesystem { read = ["~/closed/shown"] }`)
		w.ownTemp()
		probe := func(role string) string { return fmt.Sprintf("exec python3 probes.py %s %s %s", role, closed, w.work) }
		// All three share one user namespace, as one's bounds would refuse much by themselves.
		shell := w.startLive(w.withoutNamespaces("sh", "-c", liveScript))
		shell.do("mkfifo stay; (" + probe("host") + " <stay >ready &); exec 9>stay; until [ -s ready ]; do sleep 0.01; done").succeeds()
		confined := binary() + " run --posture landlock -q sh -c "
		escapeprobe.Want(w, strings.TrimSpace(shell.do(confined+"'"+probe("outside")+"'").stdout)+"\n", "refused")
		escapeprobe.Want(w, strings.TrimSpace(shell.do(confined+"'"+probe("inside")+"'").stdout)+"\n", "works")
		escapeprobe.Want(w, strings.TrimSpace(shell.do("("+probe("outside")+")").stdout)+"\n", "works")
		shell.do(confined + "'ls " + w.home + "/.config/postern || ls $HOME/..'").fails()
		if w.root {
			shell.do(confined + "'cat /etc/shadow || cat /etc/ssh/ssh_host_ed25519_key'").fails()
			shell.do("cat /etc/shadow").succeeds()
		}
		shell.wait()
		w.silent()
	})
}

func TestInTheLandlockPostureTheOneWayOutIsTheProxy(t *testing.T) {
	eachUser(t, func(w *world) {
		w.landlocked("curl -sS https://other.test/").fails().says("403", "blocked other.test:443")
		if e := w.logged(audit.Event{Host: "other.test", Decision: audit.Deny}); e.Program != "curl" {
			w.Errorf("the program is %q", e.Program)
		}
		w.landlocked(noProxy + "curl -sS https://other.test/ || curl -sS http://203.0.113.9:8080/").fails()
		w.logged(audit.Event{Kind: audit.DNS, Host: "other.test", Decision: audit.Deny})
		w.logged(audit.Event{Door: audit.DirectDoor, Host: "203.0.113.9", Port: 8080, Decision: audit.Deny})
		w.silent()

		// While it runs, the host has no listener that another user could borrow.
		run := w.startLive(w.withoutNamespaces(landlockRun(liveScript, "--allow", "a.test")...))
		run.do("curl -sS https://a.test/").prints("hello from a.test")
		listeners := `cat /proc/net/tcp* | awk '$4 == "0A"' | wc -l`
		w.outside(listeners).prints("0")
		w.net.ListenNear("tcp", "127.0.0.1:0")
		w.outside(listeners).prints("1")
		run.wait()
	})
}

func TestAllowedWorkWorksInTheLandlockPosture(t *testing.T) {
	eachUser(t, func(w *world) {
		w.need("git", "node")
		serve := func(l net.Listener) {
			server := &http.Server{ReadHeaderTimeout: patience, Handler: http.HandlerFunc(func(rw http.ResponseWriter, _ *http.Request) {
				fmt.Fprintln(rw, "hello from the host")
			})}
			w.Cleanup(func() { server.Close() })
			go func() { _ = server.Serve(l) }()
		}
		serve(w.net.ListenNear("tcp", "127.0.0.1:3128"))
		socket := filepath.Join(w.dir, "service")
		serve(w.net.ListenNear("unix", socket))
		w.own(socket)
		w.write("~/notes/todo", "a note\n")
		w.write("~/notes/private.key", key)
		w.outside("git init -q ~/origin && cd ~/origin && echo cloned >file && git add file && " +
			"git -c user.name=n -c user.email=n@a.test commit -qm one && git update-server-info").succeeds()
		w.net.Mux.Handle("/repo/", http.StripPrefix("/repo/", http.FileServer(http.Dir(w.path("~/origin/.git")))))
		w.env = append(w.env, "API_KEY="+key)
		w.policy(credential("api", "api.test", "") + recordExec + denyTouch + fmt.Sprintf(`
			allow "all" { hosts = ["a.test", "localhost:3128"] }
			filesystem {
				read    = ["~/notes"]
				hide    = ["~/notes/*.key"]
				sockets = [%q]
			}`, socket))
		script := `set -e
			curl -sS https://a.test/
			curl -sS -H "Authorization: Bearer $API_KEY" https://api.test/curl
			curl -sS --unix-socket $POSTERN_SOCKET http://a.test/
			curl -sS http://localhost:3128/
			curl -sS --unix-socket ` + socket + ` http://service/
			` + python(`import urllib.request as r; print(r.urlopen("https://api.test/python").read().decode(), end="")`) + `
			(` + noProxy + `node -e 'fetch("https://api.test/node").then(r => r.text()).then(t => process.stdout.write(t))')
			git clone -q https://a.test/repo/ $TMPDIR/clone; cat $TMPDIR/clone/file
			cat ~/notes/todo; ls ~/notes | wc -l
			cat ~/notes/private.key || env; touch forbidden || postern why`
		check := func(r result) {
			w.Helper()
			r.succeeds().says("hello from a.test\nhello from api.test\nhello from a.test\nhello from the host\nhello from the host\n" +
				"hello from api.test\nhello from api.test\ncloned\na note\n2\n").omits(key)
			w.logged(audit.Event{Kind: audit.Exec, Decision: audit.Deny})
			w.logged(audit.Event{Kind: audit.Exec, Decision: audit.Allow, Path: "/usr/bin/curl"})
		}
		if w.root { // as under Docker's seccomp profile
			check(w.withCallFailing(unix.SYS_PIDFD_GETFD, unix.EPERM, landlockRun(script)...))
		} else {
			check(w.landlocked(script))
		}
		w.wantKeyed("GET api.test/curl", "GET api.test/python", "GET api.test/node")
	})
}

func TestTheLandlockPostureCannotWidenItsPolicy(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	w.need("git")
	w.outside("git init -q").succeeds()
	w.postern("init").succeeds()
	before := w.read("postern.hcl")
	widen := `echo 'allow "more" { hosts = ["other.test"] }' >>postern.hcl; echo true >.git/hooks/pre-commit; echo kept >~/file`
	for _, flags := range [][]string{nil, {"--trust"}} {
		run := w.startLive(w.withoutNamespaces(landlockRun(liveScript, flags...)...))
		run.do(widen).succeeds()
		if flags == nil {
			w.awaitEvent(audit.Policy, audit.Kept, "postern.hcl")
		}
		run.do("curl -sS https://other.test/").fails()
		run.wait().says("moved a change to postern.hcl aside", "moved a change to .git/hooks/pre-commit aside")
		if _, err := os.Stat(w.path(".git/hooks/pre-commit")); err == nil || w.read("postern.hcl") != before {
			w.Error("the changes are still there")
		}
	}
	w.landlocked("cat ~/file").prints("kept")
	w.inside("cat ~/file").prints("kept")
	w.silent()

	w.policy("filesystem {\nworkspace = \"read\"\nhome = \"ephemeral\"\n}")
	w.landlocked("ls postern.hcl; mkdir ~/new; ls ~/file || mkdir new || chmod 600 postern.hcl").fails().prints("postern.hcl").omits("/new")
}

func TestWhatTheLandlockPostureCannotEnforceIsRefused(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	temp := w.ownTemp()
	refuses := func(r result, texts ...string) { w.Helper(); r.exits(125).prints("").says(texts...) }
	w.write(".env", key)
	w.write("deploy/run", "")
	w.policy("filesystem {\n  hide = [\"missing\"]\n}\nfilesystem {\n  hide = [\".env*\"]\n}")
	refuses(w.landlocked("cat .env"), "policy.hcl:5: the landlock posture can't hide", ".env", "full posture")
	w.write(".env", "")
	w.policy("filesystem {\n  protect = [\"deploy/\"]\n}")
	refuses(w.landlocked("echo ran"), "policy.hcl:2: the landlock posture can't protect", "deploy")
	w.policy("resources {\n  processes = 100\n}")
	refuses(w.run(w.command("bwrap", "--unshare-user", "--disable-userns", "--dev-bind", "/", "/", "--tmpfs", "/sys/fs/cgroup",
		binary(), "run", "--posture=landlock", "echo", "ran")), "policy.hcl:2: the landlock posture can't limit processes")
	w.policy("")
	refuses(w.landlocked("echo ran", "--review"), "can't hold changes for review")
	refuses(w.landlocked("echo ran", "--expose", "8000"), "nothing to --expose")
	w.outside("cp " + binary() + " postern").succeeds()
	refuses(w.outside("./postern run --posture landlock echo ran"), "can't protect", "later runs depend on it")

	refuses(w.withCallFailing(unix.SYS_LANDLOCK_CREATE_RULESET, unix.ENOSYS, landlockRun("echo ran")...), "no Landlock")
	refuses(w.withCallFailing(unix.SYS_LANDLOCK_RESTRICT_SELF, unix.EPERM, landlockRun("echo ran")...), "can't apply Landlock")
	refuses(w.withCallFailing(unix.SYS_PROCESS_VM_READV, unix.EPERM, landlockRun("echo ran")...), "ptrace_scope")
	refuses(w.run(w.withoutNamespaces(append([]string{"python3", "-c", takeListener + "import subprocess; exit(subprocess.call(sys.argv[1:]))"},
		landlockRun("echo ran")...)...)), "seccomp listener")
	if left := w.tree(temp); len(left) > 1 {
		w.Errorf("the refused runs left %q", left)
	}
	w.adminPolicy(limitWith(`postures = ["full"]`))
	refuses(w.inside("echo ran", "--posture", "landlock"), `does not allow the posture "landlock"`)
}

func TestTheLandlockPostureShowsNoSecretThatAMountWouldCover(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	w.env = append(w.env, "API_KEY="+key)
	w.write("~/.tool/token", key)
	w.write("~/.tool/settings", "")
	api := credential("api", "api.test", `files = { "~/.tool/token" = "{placeholder}" }`)
	read := "cat ~/.tool/token " + w.path("~/.tool/token")
	w.policy(api + `filesystem { read = ["~/.tool"] }`)
	w.inside(read).succeeds().omits(key)
	w.landlocked(read).exits(125).prints("").says("policy.hcl:1: the landlock posture can't put a placeholder in ~/.tool/token")
	w.policy(api + `filesystem { read = ["~/.tool/settings"] }`)
	w.landlocked(`[ "$(cat ~/.tool/token)" = "$API_KEY" ] && echo same; ` + read).fails().says("same\n").omits(key)

	w.landlocked("cat /proc/[0-9]*/cmdline # " + key).exits(125).prints("").says("can't hide the secret in word 3").omits(key)
}

func TestNoProcessOutlivesALandlockRun(t *testing.T) {
	eachUser(t, func(w *world) {
		temp := w.ownTemp()
		// One daemon sleeps, and one keeps moving to a new process id. Either would hold stdout open, and then speak.
		script := "mkdir -p $TMPDIR/a/b; chmod 0 $TMPDIR/a; " + python(`import os, time
if os.fork() == 0:
    os.setsid()
    end = time.monotonic() + 50
    if os.fork() == 0:
        print("ready", flush=True)
        while time.monotonic() < end:
            if os.fork(): os._exit(0)
    time.sleep(max(0, end - time.monotonic()))
    print("survived")`) + "; read _"
		for name, end := range map[string]func(pid int) error{
			"the command ends":  func(int) error { return nil },
			"postern is killed": func(pid int) error { return syscall.Kill(pid, syscall.SIGKILL) },
			"its job is killed": func(pid int) error { return syscall.Kill(-pid, syscall.SIGKILL) },
		} {
			p := w.start(w.sandboxed(script, "--posture", "landlock"))
			p.expect("ready")
			w.must(end(p.cmd.Process.Pid))
			if r := p.wait(); r.stdout != "" {
				w.Errorf("when %s: %s", name, r.stdout)
			}
			w.eventually("the run's directory is gone", func() bool {
				left, err := os.ReadDir(temp)
				return err == nil && len(left) == 0
			})
		}
	})
}

func TestJobControlInTheLandlockPosture(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	w.write("program.py", `import os, signal
signal.signal(signal.SIGINT, lambda *_: os.write(1, b"interrupted\n"))
print("listening", flush=True)
for line in open("/dev/tty"): print(line.upper(), flush=True)
`)
	term := w.atPrompt()
	term.answer("$P run --posture landlock python3 program.py\n", "listening")
	term.answer("\x03", "interrupted")
	term.answer("\x1a", "Stopped", "outer> ")
	term.answer("fg\n", "program.py")
	term.answer("again\n", "AGAIN")
	term.answer("\x04", "outer> ")
	if n := strings.Count(term.text(), "interrupted"); n != 1 {
		w.Errorf("Ctrl-C arrived %d times", n)
	}
}
