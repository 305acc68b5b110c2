//go:build linux

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/postern/postern/audit"
)

func TestExitStatus(t *testing.T) {
	eachUser(t, func(w *world) {
		w.inside("exit 7").exits(7)
		if last := w.events()[1]; last.Phase != audit.End || *last.Exit != 7 {
			w.Errorf("last record: %+v", last)
		}
		w.inside("kill -TERM $$").exits(143)
		w.postern("run", "no-such-program").exits(127).says("command not found")
		w.write("data", "echo no shebang")
		w.postern("run", "./data").exits(126)
		w.must(os.Chmod(w.path("data"), 0o755))
		w.postern("run", "./data").prints("no shebang")
		w.write("~/unseen/tool", "")
		w.must(os.Chmod(w.path("~/unseen/tool"), 0o755))
		w.postern("run", w.path("~/unseen/tool")).exits(127).says("add its directory to read")
		w.postern("run", "echo", "--quiet", "--allow").prints("--quiet --allow")
		w.postern("run", "--no-such-flag", "true").exits(125)
	})
}

func TestStandardStreams(t *testing.T) {
	eachUser(t, func(w *world) {
		run := binary() + " run -- "
		w.outside("echo piped | " + run + "cat | cat").prints("piped")
		w.write("~/in", "original")
		w.outside(run + "sh -c 'cat /dev/stdin >/dev/stdout; echo changed >/dev/stdin' <~/in >~/out; cat ~/in ~/out").prints("originaloriginal")
		w.outside(run + "true <~").exits(125).says("is a directory")
	})
}

func TestNoPrivilegesAndNoDescriptors(t *testing.T) {
	const namespaces = "readlink /proc/self/ns/user /proc/self/ns/mnt /proc/self/ns/pid /proc/self/ns/net /proc/self/ns/ipc /proc/self/ns/uts /proc/self/ns/cgroup"
	eachUser(t, func(w *world) {
		r := w.inside("cat /proc/self/status").says("NoNewPrivs:\t1", "Seccomp:\t2")
		for _, set := range []string{"Inh", "Prm", "Eff", "Bnd", "Amb"} {
			r.says("Cap" + set + ":\t0000000000000000")
		}
		outer, inner, _ := strings.Cut(w.outside(namespaces+"; echo; "+binary()+" run "+namespaces).succeeds().stdout, "\n\n")
		for ns := range strings.FieldsSeq(outer) {
			if strings.Contains(inner, ns) || len(strings.Fields(inner)) != 7 {
				w.Errorf("%s is shared: %s", ns, inner)
			}
		}

		w.write("~/open-file", private)
		const leak = "exec 3<~/open-file 9<~/open-file; %s sh -c 'cat <&9; ls /proc/$$/fd'"
		w.outside(fmt.Sprintf(leak, "")).says(private)
		w.outside(fmt.Sprintf(leak, binary()+" run")).prints("0\n1\n2")

		// The control is in sandbox/internal/seccomp, which runs these with the filter off.
		w.inside(python(`import ctypes, glob, socket
libc = ctypes.CDLL(None, use_errno=True)
for task in glob.glob("/proc/1/task/*"):
    assert libc.ptrace(0x4206, int(task.split("/")[-1]), 0, 0) == -1, task
assert libc.unshare(0x10000000) == -1
assert libc.syscall(425, 1, ctypes.create_string_buffer(120)) == -1 and ctypes.get_errno() == 38
for path in "/proc/1/mem", "/proc/1/environ", "/proc/1/fd/3", "/run/postern/.init/empty":
    try: open(path); print("opened", path)
    except PermissionError: pass`)).succeeds().prints("")
	})
}

// survivors returns the processes that have the world's directory in their command line.
func (w *world) survivors() []string {
	paths, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	var found []string
	for _, path := range paths {
		if line, _ := os.ReadFile(path); strings.Contains(string(line), "marker"+w.dir) {
			found = append(found, path)
		}
	}
	return found
}

func TestNoProcessOutlivesTheRun(t *testing.T) {
	eachUser(t, func(w *world) {
		// A daemon in a session of its own that ignores signals, and ends when the world does.
		script := python(`import os, signal, sys, time
if os.fork() == 0:
    os.setsid()
    for s in signal.SIGTERM, signal.SIGHUP, signal.SIGINT: signal.signal(s, signal.SIG_IGN)
    print("ready", flush=True); os.closerange(0, 3)
    for _ in range(6000):
        if os.path.exists("stop"): break
        time.sleep(0.01)`) + " marker" + w.dir + "; read _"

		p := w.start(w.sandboxed(script))
		p.expect("ready")
		if p.wait(); len(w.survivors()) > 0 {
			w.Errorf("after the command ended: %q", w.survivors())
		}

		p = w.start(w.sandboxed(script))
		p.expect("ready")
		w.must(p.cmd.Process.Kill())
		w.eventually("the sandbox is gone", func() bool { return len(w.survivors()) == 0 })
		p.wait()

		// The control: without postern, the daemon survives.
		p = w.start(w.command("sh", "-c", script))
		p.expect("ready")
		w.must(p.cmd.Process.Kill())
		if p.wait(); len(w.survivors()) == 0 {
			w.Error("the daemon did not survive outside")
		}
		w.write("stop", "")
		w.eventually("the daemon has stopped", func() bool { return len(w.survivors()) == 0 })
	})
}

func TestOrphansAreReaped(t *testing.T) {
	eachUser(t, func(w *world) {
		w.inside(`pid=$(sh -c 'true & echo $!'); for i in $(seq 3000); do [ -e /proc/$pid ] || exit 0; sleep 0.01; done; exit 1`).succeeds()
	})
}

// counter says each signal that it gets. It exits on SIGTERM.
const counter = `import signal, sys
wanted = {signal.SIGINT, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2, signal.SIGTERM}
signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
print("ready", flush=True)
while (s := signal.sigwait(wanted)) != signal.SIGTERM: print(s.name, flush=True)
sys.exit(42)`

func TestSignalsArriveOnce(t *testing.T) {
	signals := map[string]syscall.Signal{
		"SIGINT": syscall.SIGINT, "SIGHUP": syscall.SIGHUP, "SIGQUIT": syscall.SIGQUIT, "SIGUSR1": syscall.SIGUSR1, "SIGUSR2": syscall.SIGUSR2,
	}
	eachUser(t, func(w *world) {
		p := w.start(w.sandboxed("exec " + python(counter)))
		p.expect("ready")
		pid := p.cmd.Process.Pid
		// To postern alone, and then to its whole group, as a terminal does.
		for _, target := range []int{pid, -pid} {
			for name, sig := range signals {
				w.must(syscall.Kill(target, sig))
				p.expect(name)
			}
		}
		w.must(syscall.Kill(pid, syscall.SIGTERM))
		p.wait().exits(42).prints("")
	})
}

func TestTheCommandCannotSignalItsGroupOutside(t *testing.T) {
	eachUser(t, func(w *world) {
		const script = `trap 'echo hit' USR1; %s sh -c 'trap "" USR1; kill -USR1 0'; echo done`
		w.outside(fmt.Sprintf(script, "")).prints("hit\ndone")
		w.outside(fmt.Sprintf(script, binary()+" run")).prints("done")
	})
}
