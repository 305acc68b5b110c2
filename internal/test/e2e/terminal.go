//go:build linux

package e2e

import (
	"io"
	"os"
	"os/exec"
	"strings"
	"sync"

	"github.com/creack/pty"
)

// A Terminal is a command on a real pseudo-terminal.
type Terminal struct {
	*World
	Pty *os.File

	mu     sync.Mutex
	screen string
	Seen   int
}

// OnTerminal starts cmd on a new terminal. If the test fails, the screen is logged.
func (w *World) OnTerminal(cmd *exec.Cmd) *Terminal {
	master, slave, err := pty.Open()
	w.Must(err)
	defer slave.Close()
	w.Must(slave.Chmod(0o666))
	cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.SysProcAttr.Setctty = slave, slave, slave, true
	w.Must(w.Net.Start(cmd))
	t := &Terminal{World: w, Pty: master}
	go func() { _, _ = io.Copy(t, master) }()
	w.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
		master.Close()
		if w.Failed() {
			w.Logf("the screen:\n%s", t.Text())
		}
	})
	return t
}

func (t *Terminal) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.screen += string(p)
	return len(p), nil
}

// Text returns all that the command has written.
func (t *Terminal) Text() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.screen
}

// Press types keys.
func (t *Terminal) Press(keys string) {
	_, err := t.Pty.WriteString(keys)
	t.Must(err)
}

// Await waits for text to appear, after the text that the previous call found.
func (t *Terminal) Await(text string) {
	t.Helper()
	t.Eventually("the screen shows "+text, func() bool {
		i := strings.Index(t.Text()[t.Seen:], text)
		if i >= 0 {
			t.Seen += i + len(text)
		}
		return i >= 0
	})
}

// Answer types keys, and waits for each text in turn.
func (t *Terminal) Answer(keys string, texts ...string) {
	t.Helper()
	t.Press(keys)
	for _, text := range texts {
		t.Await(text)
	}
}
