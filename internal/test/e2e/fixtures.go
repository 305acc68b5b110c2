//go:build linux

package e2e

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/cgi"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/audit"
)

type JSONObject = map[string]any

// ServeGit serves a repository with one commit at /git/repo.git, with git's own server.
func (w *World) ServeGit() {
	w.Need("git")
	w.Outside(`set -e; cd; git init -q -b main seed; cd seed; echo content >file; git add .
		git -c user.name=t -c user.email=t@example.test commit -qm first
		git clone -q --bare . ../served/repo.git; git -C ../served/repo.git config http.receivepack true`).Succeeds()
	w.Write("~/server.gitconfig", "[safe]\ndirectory = *\n")
	git, err := exec.LookPath("git")
	w.Must(err)
	w.Net.Mux.Handle("/git/", &cgi.Handler{
		Path: git, Args: []string{"http-backend"}, Root: "/git",
		Env: []string{"GIT_PROJECT_ROOT=" + w.Path("~/served"), "GIT_HTTP_EXPORT_ALL=1", "GIT_CONFIG_GLOBAL=" + w.Path("~/server.gitconfig")},
	})
}

const PrivateText = "made-up-private-content"

// TmpfsAt mounts a small file system at dir, and returns a function that fills it.
func (w *World) TmpfsAt(dir string) (fill func() (free func())) {
	w.Helper()
	w.Write(dir+"/filler", "")
	w.Must(unix.Mount("tmpfs", w.Path(dir), "tmpfs", 0, "size=256k,mode=777"))
	w.Cleanup(func() { _ = unix.Unmount(w.Path(dir), unix.MNT_DETACH) })
	return func() func() {
		filler := w.Path(dir + "/filler")
		if os.WriteFile(filler, make([]byte, 512<<10), 0o600) == nil {
			w.Fatal("the disk is not full")
		}
		return func() { w.Must(os.Remove(filler)) }
	}
}

// RefusalsIn adds up the counts of the refusals that have a reason.
func RefusalsIn(events []audit.Event, reason audit.Reason) (lines, refusals int) {
	for _, e := range events {
		if e.Blocked() && e.Reason == reason {
			lines, refusals = lines+1, refusals+e.Times()
		}
	}
	return lines, refusals
}

// MakeCA makes a CA in ~/ca, and the gateway's own certificate.
func (w *World) MakeCA() {
	w.Helper()
	w.Write("~/keys/.keep", "")
	w.Postern("ca", "init", "--dir", w.Path("~/ca")).Succeeds()
	w.Postern("ca", "server", "--dir", w.Path("~/ca"), "gateway.test", "localhost", "127.0.0.1").Succeeds()
}

// OwnPolicyFlag makes the file that world.policy writes a gateway's policy.
func (w *World) OwnPolicyFlag() []string {
	return []string{"--policy", w.Path("~/.config/postern/policy.hcl")}
}

// HTTPVersions are curl's arguments for each pair of HTTP versions, and what the origin then speaks.
var HTTPVersions = []struct{ URL, Origin string }{
	{"--http2 https://docs.test", "HTTP/2.0"},
	{"--http1.1 https://docs.test", "HTTP/2.0"},
	{"--http2 https://h1.docs.test", "HTTP/1.1"},
	{"--http1.1 https://h1.docs.test", "HTTP/1.1"},
	{"http://docs.test", "HTTP/1.1"},
	{"--noproxy '*' --http2-prior-knowledge http://docs.test", "HTTP/2.0"},
}

func Flush(rw http.ResponseWriter) { _ = http.NewResponseController(rw).Flush() }

// ServeFiles serves a host's files by their paths as written, escapes and all.
func (w *World) ServeFiles(host string, files map[string]string) {
	w.Net.Mux.HandleFunc(host+"/", func(rw http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		if text, ok := files[r.URL.EscapedPath()]; ok {
			_, _ = io.WriteString(rw, text)
		} else {
			http.NotFound(rw, r)
		}
	})
}

func (w *World) Tarball(files map[string]string) string {
	var b bytes.Buffer
	compressed := gzip.NewWriter(&b)
	archive := tar.NewWriter(compressed)
	for name, text := range files {
		w.Must(archive.WriteHeader(&tar.Header{Name: name, Mode: 0o644, Size: int64(len(text))}))
		_, err := io.WriteString(archive, text)
		w.Must(err)
	}
	w.Must(errors.Join(archive.Close(), compressed.Close()))
	return b.String()
}

// A Recorder is what a server has been made to do.
type Recorder struct {
	mu   sync.Mutex
	done []string
}

func (t *Recorder) Add(what string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.done = append(t.done, what)
}

func (t *Recorder) Want(w *World, done ...string) {
	w.Helper()
	t.mu.Lock()
	defer t.mu.Unlock()
	if !slices.Equal(t.done, done) {
		w.Errorf("the server did %q, want %q", t.done, done)
	}
	t.done = nil
}

// WithoutNamespaces runs a command on a host that allows no user namespaces.
func (w *World) WithoutNamespaces(args ...string) *exec.Cmd {
	w.Need("bwrap")
	return w.Command(append([]string{"bwrap", "--unshare-user", "--disable-userns", "--dev-bind", "/", "/", "--"}, args...)...)
}

func LandlockRun(script string, flags ...string) []string {
	return slices.Concat([]string{Binary(), "run", "--posture", "landlock"}, flags, []string{"--", "sh", "-c", script})
}

func (w *World) Landlocked(script string, flags ...string) Result {
	w.Helper()
	return w.Run(w.WithoutNamespaces(LandlockRun(script, flags...)...))
}

// TakeListener installs a filter that allows everything, with a listener.
const TakeListener = `import ctypes, os, platform, struct, sys
libc = ctypes.CDLL(None, use_errno=True)
allow = ctypes.create_string_buffer(struct.pack("HBBI", 6, 0, 0, 0x7fff0000))
libc.prctl(38, 1, 0, 0, 0)
fd = libc.syscall(dict(x86_64=317, aarch64=277)[platform.machine()], 1, 8, struct.pack("HP", 1, ctypes.addressof(allow)))
if fd < 0: exit(os.strerror(ctypes.get_errno()))
`

func (w *World) AwaitHeld(text string) {
	w.Helper()
	w.Eventually("diff shows "+text, func() bool { return strings.Contains(w.Postern("diff").Stdout, text) })
}

// ServeTCP handles each connection to a port on the far side.
func (w *World) ServeTCP(port string, handle func(net.Conn)) {
	l := w.Net.Listen(port)
	go func() {
		for {
			conn, err := l.Accept()
			if err != nil {
				return
			}
			go func() { defer conn.Close(); handle(conn) }()
		}
	}()
}

// PrintedRemedy runs the postern allow command that a refusal has printed.
func (w *World) PrintedRemedy(refusal Result) Result {
	w.Helper()
	_, line, found := strings.Cut(refusal.Stdout, "outside the sandbox: postern allow ")
	refusal.Check(found, "a postern allow command")
	line, _, _ = strings.Cut(line, "\n")
	return w.Outside(Binary() + " allow " + line).Succeeds()
}
