//go:build linux

package sandbox

import (
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"

	"github.com/postern/postern/internal/test/e2e"
)

// A socketServer is a postern serve on ~/gate/door. It alone has the key.
type socketServer struct{ *e2e.Process }

func serveSocket(w *e2e.World, flags ...string) socketServer {
	w.Helper()
	w.Write("~/gate/.keep", "")
	cmd := w.Command(slices.Concat([]string{e2e.Binary(), "serve", "--socket", w.Path("~/gate/door")}, flags)...)
	cmd.Env, cmd.Cancel, cmd.WaitDelay = append(slices.Clone(cmd.Env), "API_KEY="+e2e.Key), nil, 0
	s := socketServer{w.Start(cmd)}
	w.Cleanup(func() { _ = cmd.Process.Kill() })
	w.Eventually("serve listens", func() bool {
		_, err := os.Stat(w.Path("~/gate/door.ca.pem"))
		return err == nil
	})
	return s
}

func (s socketServer) stop() {
	s.Helper()
	s.Must(s.Cmd.Process.Signal(syscall.SIGTERM))
	s.Wait().Succeeds()
}

// A container is a script that readies new namespaces, and then runs its arguments as PID 1.
type container string

const (
	withNetAdmin container = `exec "$@"`
	// A container engine brings the loopback up, and leaves no capability.
	withoutNetAdmin container = loopbackUp + "; exec " + noCapabilities + `"$@"`

	loopbackUp     = `python3 -c 'import fcntl, socket, struct; fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sH22x", b"lo", 1))'`
	noCapabilities = "setpriv --bounding-set=-all --inh-caps=-all "
)

// contained returns a command that has only a loopback, and ~/guest for its home.
func contained(w *e2e.World, c container, args ...string) *exec.Cmd {
	w.Helper()
	w.Need("unshare", "setpriv")
	w.Write("~/guest/.keep", "")
	w.Write("~/guest-tmp/.keep", "")
	cmd := w.Command(slices.Concat([]string{"unshare", "-Urnp", "--kill-child", "--mount-proc", "sh", "-c", string(c), "sh"}, args)...)
	cmd.Env = append(slices.Clone(cmd.Env), "HOME="+w.Path("~/guest"), "TMPDIR="+w.Path("~/guest-tmp"),
		"RES_OPTIONS=timeout:30", "ATTACH="+strings.Join(attachLine(w), " "))
	return cmd
}

func attachLine(w *e2e.World, args ...string) []string {
	return append([]string{e2e.Binary(), "attach", "--socket", w.Path("~/gate/door")}, args...)
}

func attached(w *e2e.World, c container, script string, flags ...string) *exec.Cmd {
	w.Helper()
	return contained(w, c, attachLine(w, append(flags, "--", "sh", "-c", script)...)...)
}

// until retries a line of shell, for about a minute.
func until(line string) string {
	return "for i in $(seq 2500); do { " + line + "; } >/dev/null 2>&1 && break; sleep 0.02; done; " + line
}
