//go:build linux

package sandbox

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/postern/postern/internal/test/e2e"
)

func TestNoPrivilegesAndNoDescriptors(t *testing.T) {
	const namespaces = "readlink /proc/self/ns/user /proc/self/ns/mnt /proc/self/ns/pid /proc/self/ns/net /proc/self/ns/ipc /proc/self/ns/uts /proc/self/ns/cgroup"
	e2e.EachUser(t, func(w *e2e.World) {
		r := w.Inside("cat /proc/self/status").Says("NoNewPrivs:\t1", "Seccomp:\t2")
		for _, set := range []string{"Inh", "Prm", "Eff", "Bnd", "Amb"} {
			r.Says("Cap" + set + ":\t0000000000000000")
		}
		outer, inner, _ := strings.Cut(w.Outside(namespaces+"; echo; "+e2e.Binary()+" run "+namespaces).Succeeds().Stdout, "\n\n")
		for ns := range strings.FieldsSeq(outer) {
			if strings.Contains(inner, ns) || len(strings.Fields(inner)) != 7 {
				w.Errorf("%s is shared: %s", ns, inner)
			}
		}

		w.Write("~/open-file", e2e.PrivateText)
		const leak = "exec 3<~/open-file 9<~/open-file; %s sh -c 'cat <&9; ls /proc/$$/fd'"
		w.Outside(fmt.Sprintf(leak, "")).Says(e2e.PrivateText)
		w.Outside(fmt.Sprintf(leak, e2e.Binary()+" run")).Prints("0\n1\n2")

		// The control is in sandbox/internal/seccomp, which runs these with the filter off.
		w.Inside(e2e.Python(`import ctypes, glob, socket
libc = ctypes.CDLL(None, use_errno=True)
for task in glob.glob("/proc/1/task/*"):
    assert libc.ptrace(0x4206, int(task.split("/")[-1]), 0, 0) == -1, task
assert libc.unshare(0x10000000) == -1
assert libc.syscall(425, 1, ctypes.create_string_buffer(120)) == -1 and ctypes.get_errno() == 38
for path in "/proc/1/mem", "/proc/1/environ", "/proc/1/fd/3", "/run/postern/.init/empty":
    try: open(path); print("opened", path)
    except PermissionError: pass`)).Succeeds().Prints("")
	})
}

// survivors returns the processes that have the world's directory in their command line.
func survivors(w *e2e.World) []string {
	paths, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	var found []string
	for _, path := range paths {
		if line, _ := os.ReadFile(path); strings.Contains(string(line), "marker"+w.Dir) {
			found = append(found, path)
		}
	}
	return found
}

func TestNoProcessOutlivesTheRun(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		// A daemon in a session of its own that ignores signals, and ends when the world does.
		script := e2e.Python(`import os, signal, sys, time
if os.fork() == 0:
    os.setsid()
    for s in signal.SIGTERM, signal.SIGHUP, signal.SIGINT: signal.signal(s, signal.SIG_IGN)
    print("ready", flush=True); os.closerange(0, 3)
    for _ in range(6000):
        if os.path.exists("stop"): break
        time.sleep(0.01)`) + " marker" + w.Dir + "; read _"

		p := w.Start(w.Sandboxed(script))
		p.Expect("ready")
		if p.Wait(); len(survivors(w)) > 0 {
			w.Errorf("after the command ended: %q", survivors(w))
		}

		p = w.Start(w.Sandboxed(script))
		p.Expect("ready")
		w.Must(p.Cmd.Process.Kill())
		w.Eventually("the sandbox is gone", func() bool { return len(survivors(w)) == 0 })
		p.Wait()

		// The control: without postern, the daemon survives.
		p = w.Start(w.Command("sh", "-c", script))
		p.Expect("ready")
		w.Must(p.Cmd.Process.Kill())
		if p.Wait(); len(survivors(w)) == 0 {
			w.Error("the daemon did not survive outside")
		}
		w.Write("stop", "")
		w.Eventually("the daemon has stopped", func() bool { return len(survivors(w)) == 0 })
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
	e2e.EachUser(t, func(w *e2e.World) {
		p := w.Start(w.Sandboxed("exec " + e2e.Python(counter)))
		p.Expect("ready")
		pid := p.Cmd.Process.Pid
		// To postern alone, and then to its whole group, as a terminal does.
		for _, target := range []int{pid, -pid} {
			for name, sig := range signals {
				w.Must(syscall.Kill(target, sig))
				p.Expect(name)
			}
		}
		w.Must(syscall.Kill(pid, syscall.SIGTERM))
		p.Wait().Exits(42).Prints("")
	})
}
