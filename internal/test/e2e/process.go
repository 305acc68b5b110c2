//go:build linux

package e2e

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/postern/postern/internal/test/testnet"
	"github.com/postern/postern/internal/util/environ"
)

// Command returns a command that runs as the world's user, and is killed after Timeout.
func (w *World) Command(args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(context.Background(), Timeout)
	w.Cleanup(cancel)
	program, _ := environ.LookPath(w.Env, args[0])
	cmd := exec.CommandContext(ctx, program, args[1:]...)
	cmd.Dir, cmd.Env, cmd.WaitDelay = w.Cwd, w.Env, 5*time.Second
	// A new session keeps the command away from the terminal of whoever runs the tests.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if !w.Root {
		testnet.AsUser(cmd)
	}
	return cmd
}

// Sandboxed returns a command that runs a shell script under postern run, with the flags.
func (w *World) Sandboxed(script string, flags ...string) *exec.Cmd {
	return w.Command(slices.Concat([]string{Binary(), "run"}, flags, []string{"--", "sh", "-c", script})...)
}

// Run runs cmd to its end.
func (w *World) Run(cmd *exec.Cmd) Result {
	w.Helper()
	return w.Start(cmd).Wait()
}

// Postern runs postern with the arguments.
func (w *World) Postern(args ...string) Result {
	w.Helper()
	return w.Run(w.Command(append([]string{Binary()}, args...)...))
}

// Inside runs a shell script in the sandbox. The flags are for postern run.
func (w *World) Inside(script string, flags ...string) Result {
	w.Helper()
	return w.Run(w.Sandboxed(script, flags...))
}

// Outside runs a shell script without postern, as a control or to prepare a test.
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

// Start starts cmd on the near side of the network, with pipes for its standard streams.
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

// Expect stops the test unless the next line of stdout is want.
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

// Wait closes stdin and waits for the process to end. A report from the race detector fails the test.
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

// A Result is a finished command's output and exit status. Its checks fail the test and can be chained.
type Result struct {
	testing.TB
	Stdout, Stderr string
	Status         int
}

// Check fails the test unless ok, and shows what was wanted beside the command's output.
func (r Result) Check(ok bool, want string) Result {
	r.Helper()
	if !ok {
		r.Errorf("want %s; got status %d\n--- stdout\n%.3000s\n--- stderr\n%.3000s", want, r.Status, r.Stdout, r.Stderr)
	}
	return r
}

// Exits checks the exit status.
func (r Result) Exits(status int) Result {
	r.Helper()
	return r.Check(r.Status == status, "another status")
}

// Succeeds checks that the exit status is 0.
func (r Result) Succeeds() Result {
	r.Helper()
	return r.Check(r.Status == 0, "success")
}

// Fails checks that the command itself failed. Status 125 means that postern did, and does not count.
func (r Result) Fails() Result {
	r.Helper()
	return r.Check(r.Status > 0 && r.Status != 125, "the command to fail")
}

// Prints checks the whole of stdout, but for white space at its ends.
func (r Result) Prints(want string) Result {
	r.Helper()
	return r.Check(strings.TrimSpace(r.Stdout) == want, "stdout "+want)
}

var noticePattern = regexp.MustCompile(`postern: .*\n(  to .*\n)?`)

// Shows reports whether stdout or stderr contains text. It also tries stderr without postern's notices,
// because curl writes there a byte at a time, so a notice can land within a word.
func (r Result) Shows(text string) bool {
	return strings.Contains(r.Stdout+r.Stderr, text) || strings.Contains(noticePattern.ReplaceAllString(r.Stderr, ""), text)
}

// Says checks that the output shows each text.
func (r Result) Says(texts ...string) Result {
	r.Helper()
	for _, text := range texts {
		r.Check(r.Shows(text), "to see "+text)
	}
	return r
}

// Omits checks that the output shows none of the texts.
func (r Result) Omits(texts ...string) {
	r.Helper()
	for _, text := range texts {
		r.Check(!r.Shows(text), "not to see "+text)
	}
}

// WithoutNamespaces returns a command that runs as on a host that allows no user namespaces.
func (w *World) WithoutNamespaces(args ...string) *exec.Cmd {
	w.Need("bwrap")
	return w.Command(append([]string{"bwrap", "--unshare-user", "--disable-userns", "--dev-bind", "/", "/", "--"}, args...)...)
}

// LandlockRun returns the command line that runs a script in the Landlock posture.
func LandlockRun(script string, flags ...string) []string {
	return slices.Concat([]string{Binary(), "run", "--posture", "landlock"}, flags, []string{"--", "sh", "-c", script})
}

// Landlocked is like Inside, but in the Landlock posture on a host without user namespaces.
func (w *World) Landlocked(script string, flags ...string) Result {
	w.Helper()
	return w.Run(w.WithoutNamespaces(LandlockRun(script, flags...)...))
}
