//go:build linux

package e2e

import (
	"io"
	"os/exec"
	"strconv"
	"strings"
	"time"
)

// A Shell is a sandbox that stays up, and runs one line of shell after another.
type Shell struct{ *Process }

// ShellScript is the loop that a Shell runs. It prints each line's exit status after "@@".
const ShellScript = `echo up; while IFS= read -r line; do eval "$line" </dev/null 2>&1; printf '\n@@%d\n' $?; done`

// StartShell starts a Shell. The flags are for postern run.
func (w *World) StartShell(flags ...string) Shell {
	w.Helper()
	return w.StartShellWith(w.Sandboxed(ShellScript, flags...))
}

// StartShellWith starts a Shell from a command that runs ShellScript.
func (w *World) StartShellWith(cmd *exec.Cmd) Shell {
	w.Helper()
	cmd.Cancel, cmd.WaitDelay = nil, 0 // the shell outlasts Timeout, which applies to each line instead
	s := Shell{w.Start(cmd)}
	w.Cleanup(func() { _ = cmd.Process.Kill() })
	s.Expect("up")
	return s
}

// Begin starts a line and does not wait for it.
func (s Shell) Begin(line string) {
	_, err := io.WriteString(s.Stdin, line+"\n")
	s.Must(err)
}

// End waits for the line that was begun.
func (s Shell) End() Result {
	s.Helper()
	defer time.AfterFunc(Timeout, func() { _ = s.Cmd.Process.Kill() }).Stop()
	out := Result{TB: s.TB}
	for {
		line, err := s.Stdout.ReadString('\n')
		if status, ended := strings.CutPrefix(line, "@@"); ended {
			out.Status, _ = strconv.Atoi(strings.TrimSpace(status))
			return out
		} else if err != nil {
			s.Fatalf("the sandbox has ended\n%s%s", out.Stdout, s.Wait().Stderr)
		}
		out.Stdout += line
	}
}

// Do runs a line to its end. The result has the line's stderr in Stdout.
func (s Shell) Do(line string) Result {
	s.Helper()
	s.Begin(line)
	return s.End()
}

// GetUntilAllowed returns a script that retries a URL until it succeeds, for about a minute.
func GetUntilAllowed(url string) string {
	return "for i in $(seq 3000); do curl -sf " + url + " && break; sleep 0.02; done"
}

// Download begins an endless download, and returns once its bytes arrive.
func (s Shell) Download(curlArgs string) {
	s.Helper()
	s.Do("rm -f /tmp/got; curl -sSN -o /tmp/got " + curlArgs + " 2>/tmp/err & download=$!")
	s.Do("until test -s /tmp/got; do kill -0 $download || { cat /tmp/err; break; }; sleep 0.01; done").Prints("")
}

// WantDownloadCut waits for the download to fail.
func (s Shell) WantDownloadCut() {
	s.Helper()
	s.Do("wait $download").Fails()
}

// WantDownloadGoingOn checks that the download still receives bytes.
func (s Shell) WantDownloadGoingOn() {
	s.Helper()
	s.Do("size=$(($(wc -c </tmp/got) + 200)); until test $(wc -c </tmp/got) -gt $size; do kill -0 $download || break; sleep 0.01; done").Prints("")
}
