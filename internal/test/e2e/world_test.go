//go:build linux

package e2e

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/test/testnet"
	"github.com/postern/postern/internal/util/environ"
)

const (
	// toolsDir is where .ci/run puts the clients that Debian doesn't have.
	toolsDir   = "/usr/local/lib/postern-test"
	systemPath = toolsDir + "/bin:/usr/local/bin:/usr/bin:/bin"
	// patience only keeps a broken test from hanging.
	patience = time.Minute
	// noProxy makes a script's clients connect by themselves.
	noProxy = "unset HTTP_PROXY HTTPS_PROXY http_proxy https_proxy; "
)

// A world is one user on one machine: a made-up home, a workspace in it, and a network.
type world struct {
	testing.TB
	net        *testnet.Net
	root       bool
	dir        string // holds home
	home, work string
	cwd        string
	env        []string
}

// eachUser runs a test as an unprivileged user and as root.
func eachUser(t *testing.T, test func(*world)) {
	t.Parallel()
	for _, name := range []string{"user", "root"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(newWorld(t, name == "root"))
		})
	}
}

func newWorld(t testing.TB, root bool) *world { return worldOn(testnet.New(t), t, root) }

func worldOn(net *testnet.Net, t testing.TB, root bool) *world {
	w := &world{TB: t, net: net, root: root}
	w.need("curl", "python3")
	var err error
	w.dir, err = os.MkdirTemp("", "e2e")
	w.must(err)
	t.Cleanup(func() { os.RemoveAll(w.dir) })
	w.home = filepath.Join(w.dir, "home")
	w.work = filepath.Join(w.home, "code", "app")
	w.cwd = w.work
	w.must(os.MkdirAll(w.work, 0o755))
	ca := filepath.Join(w.dir, "testnet-ca.pem")
	w.write(ca, string(w.net.CA()))
	w.env = []string{
		"PATH=" + systemPath, "HOME=" + w.home, "LANG=C.UTF-8", "TERM=xterm",
		"GORACE=atexit_sleep_ms=0", // or a binary built with -race idles for a second at each exit
		"SSL_CERT_FILE=" + ca, "SSL_CERT_DIR=" + filepath.Join(w.dir, "none"), "CURL_CA_BUNDLE=" + ca, "GIT_SSL_CAINFO=" + ca,
	}
	return w
}

func (w *world) must(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

func (w *world) need(programs ...string) {
	w.Helper()
	for _, name := range programs {
		if _, ok := environ.LookPath([]string{"PATH=" + systemPath}, name); !ok {
			testnet.Skip(w.TB, name+" is not installed")
		}
	}
}

// path resolves "~/x" in the home and "x" in the workspace.
func (w *world) path(name string) string {
	if rest, ok := strings.CutPrefix(name, "~/"); ok {
		return filepath.Join(w.home, rest)
	} else if filepath.IsAbs(name) {
		return name
	}
	return filepath.Join(w.work, name)
}

func (w *world) write(name, text string) {
	w.Helper()
	path := w.path(name)
	w.must(os.MkdirAll(filepath.Dir(path), 0o755))
	w.must(os.WriteFile(path, []byte(text), 0o644))
	w.own(path)
}

// own gives a file and its parents to the world's user.
func (w *world) own(path string) {
	for ; !w.root && strings.HasPrefix(path, w.dir); path = filepath.Dir(path) {
		w.must(testnet.GiveToUser(path))
	}
	if !w.root {
		for dir := w.work; dir != w.dir; dir = filepath.Dir(dir) {
			w.must(testnet.GiveToUser(dir))
		}
	}
}

func (w *world) read(name string) string {
	w.Helper()
	data, err := os.ReadFile(w.path(name))
	w.must(err)
	return string(data)
}

// policy sets the user's policy.
func (w *world) policy(text string) { w.write("~/.config/postern/policy.hcl", text) }

// tree lists every file below dir.
func (w *world) tree(dir string) []string {
	var paths []string
	w.must(filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
		paths = append(paths, path)
		return err
	}))
	return paths
}

func (w *world) command(args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	w.Cleanup(cancel)
	program, _ := environ.LookPath(w.env, args[0])
	cmd := exec.CommandContext(ctx, program, args[1:]...)
	cmd.Dir, cmd.Env, cmd.WaitDelay = w.cwd, w.env, 5*time.Second
	// A session of its own keeps it from the terminal of whoever runs the tests.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if !w.root {
		testnet.AsUser(cmd)
	}
	return cmd
}

func (w *world) sandboxed(script string, flags ...string) *exec.Cmd {
	return w.command(slices.Concat([]string{binary(), "run"}, flags, []string{"--", "sh", "-c", script})...)
}

// A result is how a command ended.
type result struct {
	testing.TB
	stdout, stderr string
	status         int
}

func (w *world) run(cmd *exec.Cmd) result {
	w.Helper()
	return w.start(cmd).wait()
}

func (w *world) postern(args ...string) result {
	w.Helper()
	return w.run(w.command(append([]string{binary()}, args...)...))
}

func (w *world) inside(script string, flags ...string) result {
	w.Helper()
	return w.run(w.sandboxed(script, flags...))
}

func (w *world) outside(script string) result {
	w.Helper()
	return w.run(w.command("sh", "-c", script))
}

// python returns a script that runs a Python program.
func python(program string) string {
	return "python3 -c '" + strings.ReplaceAll(program, "'", `'\''`) + "'"
}

// A process is a command that is still running.
type process struct {
	*world
	cmd    *exec.Cmd
	stdin  io.WriteCloser
	stdout *bufio.Reader
	stderr bytes.Buffer
}

func (w *world) start(cmd *exec.Cmd) *process {
	w.Helper()
	p := &process{world: w, cmd: cmd}
	var err error
	p.stdin, err = cmd.StdinPipe()
	w.must(err)
	stdout, err := cmd.StdoutPipe()
	w.must(err)
	p.stdout, cmd.Stderr = bufio.NewReader(stdout), &p.stderr
	w.must(w.net.Start(cmd))
	return p
}

// expect reads the next line of stdout.
func (p *process) expect(want string) {
	p.Helper()
	if line, _ := p.stdout.ReadString('\n'); strings.TrimSpace(line) != want {
		r := p.wait()
		p.Fatalf("got the line %q, want %q\n%s%s", line, want, r.stdout, r.stderr)
	}
}

// proceed lets a script go past "read _".
func (p *process) proceed() {
	_, err := io.WriteString(p.stdin, "\n")
	p.must(err)
}

func (p *process) wait() result {
	p.Helper()
	p.stdin.Close()
	stdout, _ := io.ReadAll(p.stdout)
	if err := p.cmd.Wait(); err != nil {
		if _, ok := errors.AsType[*exec.ExitError](err); !ok {
			p.Fatalf("%v\n%s", err, &p.stderr)
		}
	}
	if strings.Contains(p.stderr.String(), "DATA RACE") {
		p.Errorf("%s", &p.stderr)
	}
	return result{p.TB, string(stdout), p.stderr.String(), p.cmd.ProcessState.ExitCode()}
}

func (r result) check(ok bool, want string) result {
	r.Helper()
	if !ok {
		r.Errorf("want %s; got status %d\n--- stdout\n%.3000s\n--- stderr\n%.3000s", want, r.status, r.stdout, r.stderr)
	}
	return r
}

func (r result) exits(status int) result {
	r.Helper()
	return r.check(r.status == status, "another status")
}

func (r result) succeeds() result {
	r.Helper()
	return r.check(r.status == 0, "success")
}

// fails wants the command itself to fail, and not postern.
func (r result) fails() result {
	r.Helper()
	return r.check(r.status > 0 && r.status != 125, "the command to fail")
}

func (r result) prints(want string) result {
	r.Helper()
	return r.check(strings.TrimSpace(r.stdout) == want, "stdout "+want)
}

var notice = regexp.MustCompile(`postern: .*\n(  to .*\n)?`)

// shows also reads stderr without postern's notices: curl writes there a byte at a time, so one may land within a word.
func (r result) shows(text string) bool {
	return strings.Contains(r.stdout+r.stderr, text) || strings.Contains(notice.ReplaceAllString(r.stderr, ""), text)
}

func (r result) says(texts ...string) result {
	r.Helper()
	for _, text := range texts {
		r.check(r.shows(text), "to see "+text)
	}
	return r
}

func (r result) omits(texts ...string) {
	r.Helper()
	for _, text := range texts {
		r.check(!r.shows(text), "not to see "+text)
	}
}

// events returns the log of the last run.
func (w *world) events() []audit.Event {
	w.Helper()
	var events []audit.Event
	for rec, err := range audit.Read(strings.NewReader(w.postern("log", "--json").succeeds().stdout)) {
		w.must(err)
		events = append(events, rec.Event)
	}
	return events
}

// logged returns the first event of the last run that has each field that want has.
func (w *world) logged(want audit.Event) audit.Event {
	w.Helper()
	events := w.events()
	for _, e := range events {
		if fits(e.Kind, want.Kind) && fits(e.Door, want.Door) && fits(e.Decision, want.Decision) && fits(e.Host, want.Host) &&
			fits(e.Port, want.Port) && fits(e.Method, want.Method) && fits(e.Path, want.Path) && fits(e.Reason, want.Reason) &&
			fits(e.Rule, want.Rule) && fits(e.Credential, want.Credential) && fits(e.Status, want.Status) {
			return e
		}
	}
	w.Errorf("the log has no event like %+v:\n%s", want, w.postern("log").stdout)
	return audit.Event{}
}

func fits[T comparable](got, want T) bool {
	var unset T
	return want == unset || got == want
}

// silent wants nothing at all to have reached the network.
func (w *world) silent() {
	w.Helper()
	if packets := w.net.Packets(); len(packets) > 0 {
		w.Errorf("the network saw %q", packets)
	}
}

func receive[T any](w *world, c <-chan T) (v T) {
	w.Helper()
	select {
	case v = <-c:
	case <-time.After(patience):
		w.Fatal("gave up waiting for the server")
	}
	return v
}

// eventually waits for something that another process is about to do.
func (w *world) eventually(what string, done func() bool) {
	w.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			w.Fatal("gave up waiting until " + what)
		}
	}
}
