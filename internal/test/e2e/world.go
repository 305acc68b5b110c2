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
	// ToolsDir is where .ci/run puts the clients that Debian doesn't have.
	ToolsDir   = "/usr/local/lib/postern-test"
	SystemPath = ToolsDir + "/bin:/usr/local/bin:/usr/bin:/bin"
	// Timeout only keeps a broken test from hanging.
	Timeout = time.Minute
	// NoProxy makes a script's clients connect by themselves.
	NoProxy = "unset HTTP_PROXY HTTPS_PROXY http_proxy https_proxy; "
)

// A World is one user on one machine: a made-up home, a workspace in it, and a network.
type World struct {
	testing.TB
	Net        *testnet.Net
	Root       bool
	Dir        string // holds home
	Home, Work string
	Cwd        string
	Env        []string
}

// EachUser runs a test as an unprivileged user and as root.
func EachUser(t *testing.T, test func(*World)) {
	t.Parallel()
	for _, name := range []string{"user", "root"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(NewWorld(t, name == "root"))
		})
	}
}

func NewWorld(t testing.TB, root bool) *World { return WorldOn(testnet.New(t), t, root) }

func WorldOn(net *testnet.Net, t testing.TB, root bool) *World {
	w := &World{TB: t, Net: net, Root: root}
	w.Need(areaPrograms...)
	var err error
	w.Dir, err = os.MkdirTemp("", "e2e")
	w.Must(err)
	t.Cleanup(func() { os.RemoveAll(w.Dir) })
	w.Home = filepath.Join(w.Dir, "home")
	w.Work = filepath.Join(w.Home, "code", "app")
	w.Cwd = w.Work
	w.Must(os.MkdirAll(w.Work, 0o755))
	ca := filepath.Join(w.Dir, "testnet-ca.pem")
	w.Write(ca, string(w.Net.CA()))
	w.Env = []string{
		"PATH=" + SystemPath, "HOME=" + w.Home, "LANG=C.UTF-8", "TERM=xterm",
		"GORACE=atexit_sleep_ms=0", // or a binary built with -race idles for a second at each exit
		"SSL_CERT_FILE=" + ca, "SSL_CERT_DIR=" + filepath.Join(w.Dir, "none"), "CURL_CA_BUNDLE=" + ca, "GIT_SSL_CAINFO=" + ca,
	}
	return w
}

func (w *World) Must(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

func (w *World) Need(programs ...string) {
	w.Helper()
	for _, name := range programs {
		if _, ok := environ.LookPath([]string{"PATH=" + SystemPath}, name); !ok {
			testnet.Skip(w.TB, name+" is not installed")
		}
	}
}

// Path resolves "~/x" in the home and "x" in the workspace.
func (w *World) Path(name string) string {
	if rest, ok := strings.CutPrefix(name, "~/"); ok {
		return filepath.Join(w.Home, rest)
	} else if filepath.IsAbs(name) {
		return name
	}
	return filepath.Join(w.Work, name)
}

func (w *World) Write(name, text string) {
	w.Helper()
	path := w.Path(name)
	w.Must(os.MkdirAll(filepath.Dir(path), 0o755))
	w.Must(os.WriteFile(path, []byte(text), 0o644))
	w.Chown(path)
}

// Chown gives a file and its parents to the world's user.
func (w *World) Chown(path string) {
	for ; !w.Root && strings.HasPrefix(path, w.Dir); path = filepath.Dir(path) {
		w.Must(testnet.GiveToUser(path))
	}
	if !w.Root {
		for dir := w.Work; dir != w.Dir; dir = filepath.Dir(dir) {
			w.Must(testnet.GiveToUser(dir))
		}
	}
}

func (w *World) Read(name string) string {
	w.Helper()
	data, err := os.ReadFile(w.Path(name))
	w.Must(err)
	return string(data)
}

// Policy sets the user's policy.
func (w *World) Policy(text string) { w.Write("~/.config/postern/policy.hcl", text) }

// ListFiles lists every file below dir.
func (w *World) ListFiles(dir string) []string {
	var paths []string
	w.Must(filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
		paths = append(paths, path)
		return err
	}))
	return paths
}

func (w *World) Command(args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(context.Background(), Timeout)
	w.Cleanup(cancel)
	program, _ := environ.LookPath(w.Env, args[0])
	cmd := exec.CommandContext(ctx, program, args[1:]...)
	cmd.Dir, cmd.Env, cmd.WaitDelay = w.Cwd, w.Env, 5*time.Second
	// A session of its own keeps it from the terminal of whoever runs the tests.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if !w.Root {
		testnet.AsUser(cmd)
	}
	return cmd
}

func (w *World) Sandboxed(script string, flags ...string) *exec.Cmd {
	return w.Command(slices.Concat([]string{Binary(), "run"}, flags, []string{"--", "sh", "-c", script})...)
}

// A Result is how a command ended.
type Result struct {
	testing.TB
	Stdout, Stderr string
	Status         int
}

func (w *World) Run(cmd *exec.Cmd) Result {
	w.Helper()
	return w.Start(cmd).Wait()
}

func (w *World) Postern(args ...string) Result {
	w.Helper()
	return w.Run(w.Command(append([]string{Binary()}, args...)...))
}

func (w *World) Inside(script string, flags ...string) Result {
	w.Helper()
	return w.Run(w.Sandboxed(script, flags...))
}

func (w *World) Outside(script string) Result {
	w.Helper()
	return w.Run(w.Command("sh", "-c", script))
}

// Python returns a script that runs a Python program.
func Python(program string) string {
	return "python3 -c '" + strings.ReplaceAll(program, "'", `'\''`) + "'"
}

// A Process is a command that is still running.
type Process struct {
	*World
	Cmd    *exec.Cmd
	Stdin  io.WriteCloser
	Stdout *bufio.Reader
	stderr bytes.Buffer
}

func (w *World) Start(cmd *exec.Cmd) *Process {
	w.Helper()
	p := &Process{World: w, Cmd: cmd}
	var err error
	p.Stdin, err = cmd.StdinPipe()
	w.Must(err)
	stdout, err := cmd.StdoutPipe()
	w.Must(err)
	p.Stdout, cmd.Stderr = bufio.NewReader(stdout), &p.stderr
	w.Must(w.Net.Start(cmd))
	return p
}

// Expect reads the next line of stdout.
func (p *Process) Expect(want string) {
	p.Helper()
	if line, _ := p.Stdout.ReadString('\n'); strings.TrimSpace(line) != want {
		r := p.Wait()
		p.Fatalf("got the line %q, want %q\n%s%s", line, want, r.Stdout, r.Stderr)
	}
}

// Proceed lets a script go past "read _".
func (p *Process) Proceed() {
	_, err := io.WriteString(p.Stdin, "\n")
	p.Must(err)
}

func (p *Process) Wait() Result {
	p.Helper()
	p.Stdin.Close()
	stdout, _ := io.ReadAll(p.Stdout)
	if err := p.Cmd.Wait(); err != nil {
		if _, ok := errors.AsType[*exec.ExitError](err); !ok {
			p.Fatalf("%v\n%s", err, &p.stderr)
		}
	}
	if strings.Contains(p.stderr.String(), "DATA RACE") {
		p.Errorf("%s", &p.stderr)
	}
	return Result{p.TB, string(stdout), p.stderr.String(), p.Cmd.ProcessState.ExitCode()}
}

func (r Result) Check(ok bool, want string) Result {
	r.Helper()
	if !ok {
		r.Errorf("want %s; got status %d\n--- stdout\n%.3000s\n--- stderr\n%.3000s", want, r.Status, r.Stdout, r.Stderr)
	}
	return r
}

func (r Result) Exits(status int) Result {
	r.Helper()
	return r.Check(r.Status == status, "another status")
}

func (r Result) Succeeds() Result {
	r.Helper()
	return r.Check(r.Status == 0, "success")
}

// Fails wants the command itself to fail, and not postern.
func (r Result) Fails() Result {
	r.Helper()
	return r.Check(r.Status > 0 && r.Status != 125, "the command to fail")
}

func (r Result) Prints(want string) Result {
	r.Helper()
	return r.Check(strings.TrimSpace(r.Stdout) == want, "stdout "+want)
}

var noticePattern = regexp.MustCompile(`postern: .*\n(  to .*\n)?`)

// Shows also reads stderr without postern's notices: curl writes there a byte at a time, so one may land within a word.
func (r Result) Shows(text string) bool {
	return strings.Contains(r.Stdout+r.Stderr, text) || strings.Contains(noticePattern.ReplaceAllString(r.Stderr, ""), text)
}

func (r Result) Says(texts ...string) Result {
	r.Helper()
	for _, text := range texts {
		r.Check(r.Shows(text), "to see "+text)
	}
	return r
}

func (r Result) Omits(texts ...string) {
	r.Helper()
	for _, text := range texts {
		r.Check(!r.Shows(text), "not to see "+text)
	}
}

// Events returns the log of the last run.
func (w *World) Events() []audit.Event {
	w.Helper()
	var events []audit.Event
	for rec, err := range audit.Read(strings.NewReader(w.Postern("log", "--json").Succeeds().Stdout)) {
		w.Must(err)
		events = append(events, rec.Event)
	}
	return events
}

// WantLogged returns the first event of the last run that has each field that want has.
func (w *World) WantLogged(want audit.Event) audit.Event {
	w.Helper()
	events := w.Events()
	for _, e := range events {
		if Fits(e.Kind, want.Kind) && Fits(e.Door, want.Door) && Fits(e.Decision, want.Decision) && Fits(e.Host, want.Host) &&
			Fits(e.Port, want.Port) && Fits(e.Method, want.Method) && Fits(e.Path, want.Path) && Fits(e.Reason, want.Reason) &&
			Fits(e.Rule, want.Rule) && Fits(e.Credential, want.Credential) && Fits(e.Status, want.Status) {
			return e
		}
	}
	w.Errorf("the log has no event like %+v:\n%s", want, w.Postern("log").Stdout)
	return audit.Event{}
}

func Fits[T comparable](got, want T) bool {
	var unset T
	return want == unset || got == want
}

// WantNoPackets wants nothing at all to have reached the network.
func (w *World) WantNoPackets() {
	w.Helper()
	if packets := w.Net.Packets(); len(packets) > 0 {
		w.Errorf("the network saw %q", packets)
	}
}

func Receive[T any](w *World, c <-chan T) (v T) {
	w.Helper()
	select {
	case v = <-c:
	case <-time.After(Timeout):
		w.Fatal("gave up waiting for the server")
	}
	return v
}

// Eventually waits for something that another process is about to do.
func (w *World) Eventually(what string, done func() bool) {
	w.Helper()
	for deadline := time.Now().Add(Timeout); !done(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			w.Fatal("gave up waiting until " + what)
		}
	}
}
