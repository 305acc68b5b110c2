//go:build linux

package e2e

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"

	"github.com/creack/pty"
)

// A terminal is a command on a real pseudo-terminal.
type terminal struct {
	*world
	pty *os.File

	mu     sync.Mutex
	screen string
	seen   int
}

func (w *world) onTerminal(cmd *exec.Cmd) *terminal {
	master, slave, err := pty.Open()
	w.must(err)
	defer slave.Close()
	w.must(slave.Chmod(0o666))
	cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.SysProcAttr.Setctty = slave, slave, slave, true
	w.must(w.net.Start(cmd))
	t := &terminal{world: w, pty: master}
	go func() { _, _ = io.Copy(t, master) }()
	w.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
		master.Close()
		if w.Failed() {
			w.Logf("the screen:\n%s", t.text())
		}
	})
	return t
}

func (t *terminal) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.screen += string(p)
	return len(p), nil
}

func (t *terminal) text() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.screen
}

func (t *terminal) press(keys string) {
	_, err := t.pty.WriteString(keys)
	t.must(err)
}

// await waits for text to appear after all that was awaited before.
func (t *terminal) await(text string) {
	t.Helper()
	t.eventually("the screen shows "+text, func() bool {
		i := strings.Index(t.text()[t.seen:], text)
		if i >= 0 {
			t.seen += i + len(text)
		}
		return i >= 0
	})
}

func TestNoticesWaitForAFullScreenProgram(t *testing.T) {
	eachUser(t, func(w *world) {
		term := w.onTerminal(w.sandboxed(`curl -s https://first.test/; read _
			stty -icanon; curl -s https://second.test/; sleep 0.3; echo drawing; stty icanon; read _
			stty -icanon; curl -s https://third.test/; curl -s https://first.test/`))
		term.await("postern: blocked first.test:443: no rule allows it")
		term.press("\n")
		term.await("drawing")
		term.await("postern: blocked second.test:443")
		term.press("\n")
		term.await("4 blocks in this run")
		term.await("postern allow third.test")
		if n := strings.Count(term.text(), "postern: blocked"); n != 2 {
			w.Errorf("got %d notices", n)
		}
	})
}

func TestJobControl(t *testing.T) {
	eachUser(t, func(w *world) {
		w.need("bash")
		w.env = append(w.env, "PS1=outer> ")
		w.write("program.py", `import os, signal, sys
signal.signal(signal.SIGINT, lambda *_: os.write(1, b"interrupted\n"))
print("on", os.ttyname(0), flush=True)
for line in open("/dev/tty"):
    if "suspend" in line: os.kill(0, signal.SIGTSTP)
    print(line.upper(), flush=True)
`)
		term := w.onTerminal(w.command("bash", "--norc", "-i"))
		term.await("outer> ")
		term.press(binary() + " run python3 program.py\n")
		term.await("on /dev/console")
		term.press("\x03")
		term.await("interrupted")
		for _, keys := range []string{"\x1a", "suspend\n"} {
			term.press(keys)
			term.await("Stopped")
			term.await("outer> ")
			term.press("fg\n")
			term.await("program.py")
			term.press("again\n")
			term.await("AGAIN")
		}
		term.press("\x04")
		term.await("outer> ")
		if n := strings.Count(term.text(), "interrupted"); n != 1 {
			w.Errorf("Ctrl-C arrived %d times", n)
		}

		// A script gets its terminal back from a shell that took it inside.
		term.press("sh -c '" + binary() + ` run env PS1=inner\>\  bash --norc -i; echo back; read x; echo got $x'` + "\n")
		term.await("inner> ")
		term.press("exit\n")
		term.await("back")
		term.press("it\n")
		term.await("got it")
	})
}

// atPrompt starts the user's own shell, with postern as $P.
func (w *world) atPrompt() *terminal {
	w.need("bash")
	w.env = append(w.env, "PS1=outer> ", "P="+binary())
	// It is ready when it says so, and shows that it still runs by answering a line.
	w.write("job.py", `import os, signal, sys
signal.signal(signal.SIGINT, signal.SIG_DFL)
signal.signal(signal.SIGWINCH, lambda *_: os.write(2, b"now %d by %d\n" % tuple(os.get_terminal_size(2))))
print("job ready", flush=True)
for line in sys.stdin: print(line.upper(), flush=True)
`)
	term := w.onTerminal(w.command("bash", "--norc", "-i"))
	term.await("outer> ")
	return term
}

// answer types keys, and waits for each text in turn.
func (t *terminal) answer(keys string, texts ...string) {
	t.Helper()
	t.press(keys)
	for _, text := range texts {
		t.await(text)
	}
}

func (t *terminal) resize(columns, rows uint16) {
	t.Helper()
	t.must(pty.Setsize(t.pty, &pty.Winsize{Cols: columns, Rows: rows}))
	t.await(fmt.Sprintf("now %d by %d", columns, rows))
}

func TestResizeAndInterrupt(t *testing.T) {
	eachUser(t, func(w *world) {
		term := w.atPrompt()
		term.answer("$P run python3 job.py\n", "job ready")
		term.resize(100, 40)
		term.resize(61, 17)
		term.answer("\x03", "outer> ")
		term.answer("echo status $?\n", "status 130")
	})
}

func TestARunInTheBackground(t *testing.T) {
	eachUser(t, func(w *world) {
		term := w.atPrompt()
		term.answer("set -b; $P run python3 job.py &\n", "job ready", "Stopped")
		term.answer("fg\n", "job.py")
		term.answer("one\n", "ONE")
		term.answer("\x1a", "Stopped", "outer> ")
		term.answer("bg\n", "Stopped")
		term.answer("fg\n", "job.py")
		term.answer("two\n", "TWO")
		term.answer("\x1a", "Stopped", "outer> ")
		term.answer("kill %1\n", "Exit 143")
	})
}

func TestJobControlInAnInnerShell(t *testing.T) {
	t.Parallel()
	for _, shell := range []string{"bash --norc", "dash"} {
		t.Run(shell, func(t *testing.T) {
			eachUser(t, func(w *world) {
				w.need(strings.Fields(shell)[0])
				term := w.atPrompt()
				w.policy(`environment { set = { PS1 = "inner> " } }`)
				term.answer("set -b; $P run "+shell+" &\n", "Stopped")
				term.answer("fg\n", "inner> ")
				term.answer("python3 job.py\n", "job ready")
				term.resize(90, 30)
				term.answer("\x1a", "Stopped", "inner> ")
				term.answer("fg\n", "job.py")
				term.answer("one\n", "ONE")
				term.answer("\x03", "inner> ")
				term.answer("echo status $?\n", "status 130")

				term.answer("mkfifo /tmp/f; sh -c 'echo waiting $((1+1)); tr a-z A-Z </tmp/f'\n", "waiting 2")
				term.answer("\x1a", "Stopped", "inner> ")
				term.answer("bg; echo two >/tmp/f; wait\n", "TWO", "inner> ")

				// The shell itself is suspended, and has the terminal again after fg.
				term.answer("kill -STOP $$; echo resumed $((1+1))\n", "Stopped", "outer> ")
				term.answer("fg\n", "resumed 2", "inner> ")
				term.answer("echo $((6*7))\n", "42", "inner> ")

				if shell == "dash" { // bash exits after bg, as it does without postern
					term.answer("kill -STOP $$\n", "Stopped", "outer> ")
					term.answer("bg\n", "Stopped")
					term.answer("fg\n", shell)
					term.answer("echo $((7*8))\n", "56", "inner> ")
				}

				term.answer("exit 7\n", "outer> ")
				term.answer("echo status $?\n", "status 7")
				if text := term.text(); strings.Contains(text, "job control") || strings.Contains(text, "process group") {
					w.Error("the shell complained")
				}
			})
		})
	}
}

func TestPipesStayPipesAtATerminal(t *testing.T) {
	eachUser(t, func(w *world) {
		w.write("streams.py", `import os, stat, sys
kinds = ["tty" if os.isatty(fd) else "pipe" if stat.S_ISFIFO(os.fstat(fd).st_mode) else "file" for fd in range(3)]
tty = os.open("/dev/tty", os.O_RDWR)
os.write(tty, " ".join(kinds).encode() + b"? ")
sys.stdout.buffer.write(sys.stdin.buffer.read() + os.read(tty, 100))
`)
		term := w.atPrompt()
		term.answer(`printf 'a\r\n\3' | $P run python3 streams.py 2>errors | od -An -tx1`+"\n", "pipe pipe file? ")
		term.answer("b\n", "61 0d 0a 03 62 0a", "outer> ")
		term.answer("$P run yes | head -1; echo status ${PIPESTATUS[0]}\n", "status 141")

		// A pager beside the run keeps the keyboard, and is suspended with it.
		term.answer("$P run sh -c 'echo up; exec sleep 60' | (read _; python3 job.py </dev/tty)\n", "job ready")
		term.answer("one\n", "ONE")
		term.answer("\x1a", "Stopped", "outer> ")
		term.answer("fg\n", "job.py")
		term.answer("two\n", "TWO")
		term.answer("\x03", "outer> ")
	})
}

func TestTrustAsksAtATerminal(t *testing.T) {
	eachUser(t, func(w *world) {
		w.write("postern.hcl", credential("api", "api.test", ""))
		for _, c := range []struct {
			keys, says string
			status     int
		}{{"\n", "not trusted", 125}, {"y\n", "trusted postern.hcl", 0}} {
			term := w.onTerminal(w.command(binary(), "trust"))
			term.await(`sends the secret env("API_KEY") to api.test`)
			term.await("[y/N]")
			term.press(c.keys)
			term.await(c.says)
			w.inside("true").exits(c.status)
		}
	})
}
