//go:build linux

package e2e

import (
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
)

// A socketServer is a postern serve on ~/gate/door. It alone has the key.
type socketServer struct{ *process }

func (w *world) serveSocket(flags ...string) socketServer {
	w.Helper()
	w.write("~/gate/.keep", "")
	cmd := w.command(slices.Concat([]string{binary(), "serve", "--socket", w.path("~/gate/door")}, flags)...)
	cmd.Env, cmd.Cancel, cmd.WaitDelay = append(slices.Clone(cmd.Env), "API_KEY="+key), nil, 0
	s := socketServer{w.start(cmd)}
	w.Cleanup(func() { _ = cmd.Process.Kill() })
	w.eventually("serve listens", func() bool {
		_, err := os.Stat(w.path("~/gate/door.ca.pem"))
		return err == nil
	})
	return s
}

func (s socketServer) stop() {
	s.Helper()
	s.must(s.cmd.Process.Signal(syscall.SIGTERM))
	s.wait().succeeds()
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
func (w *world) contained(c container, args ...string) *exec.Cmd {
	w.Helper()
	w.need("unshare", "setpriv")
	w.write("~/guest/.keep", "")
	w.write("~/guest-tmp/.keep", "")
	cmd := w.command(slices.Concat([]string{"unshare", "-Urnp", "--kill-child", "--mount-proc", "sh", "-c", string(c), "sh"}, args)...)
	cmd.Env = append(slices.Clone(cmd.Env), "HOME="+w.path("~/guest"), "TMPDIR="+w.path("~/guest-tmp"),
		"RES_OPTIONS=timeout:30", "ATTACH="+strings.Join(w.attachLine(), " "))
	return cmd
}

func (w *world) attachLine(args ...string) []string {
	return append([]string{binary(), "attach", "--socket", w.path("~/gate/door")}, args...)
}

func (w *world) attached(c container, script string, flags ...string) *exec.Cmd {
	w.Helper()
	return w.contained(c, w.attachLine(append(flags, "--", "sh", "-c", script)...)...)
}

// until retries a line of shell, for as long as there is patience.
func until(line string) string {
	return "for i in $(seq 2500); do { " + line + "; } >/dev/null 2>&1 && break; sleep 0.02; done; " + line
}
