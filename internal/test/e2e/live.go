//go:build linux

package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/session/approval"
)

// A Shell is a sandbox that stays up, and runs one line of shell after another.
type Shell struct{ *Process }

const ShellScript = `echo up; while IFS= read -r line; do eval "$line" </dev/null 2>&1; printf '\n@@%d\n' $?; done`

func (w *World) StartShell(flags ...string) Shell {
	w.Helper()
	return w.StartShellWith(w.Sandboxed(ShellScript, flags...))
}

func (w *World) StartShellWith(cmd *exec.Cmd) Shell {
	w.Helper()
	cmd.Cancel, cmd.WaitDelay = nil, 0 // it lasts through many steps, each with its own patience
	r := Shell{w.Start(cmd)}
	w.Cleanup(func() { _ = cmd.Process.Kill() })
	r.Expect("up")
	return r
}

func (r Shell) Begin(line string) {
	_, err := io.WriteString(r.Stdin, line+"\n")
	r.Must(err)
}

// End waits for the line that was begun.
func (r Shell) End() Result {
	r.Helper()
	defer time.AfterFunc(Timeout, func() { _ = r.Cmd.Process.Kill() }).Stop()
	out := Result{TB: r.TB}
	for {
		line, err := r.Stdout.ReadString('\n')
		if status, ended := strings.CutPrefix(line, "@@"); ended {
			out.Status, _ = strconv.Atoi(strings.TrimSpace(status))
			return out
		} else if err != nil {
			r.Fatalf("the sandbox has ended\n%s%s", out.Stdout, r.Wait().Stderr)
		}
		out.Stdout += line
	}
}

func (r Shell) Do(line string) Result {
	r.Helper()
	r.Begin(line)
	return r.End()
}

// GetUntilAllowed is a blocked loop. It is bounded by patience.
func GetUntilAllowed(url string) string {
	return "for i in $(seq 3000); do curl -sf " + url + " && break; sleep 0.02; done"
}

// ServeEndless has /endless send a line every few milliseconds, until the client goes.
func (w *World) ServeEndless() {
	w.Net.Mux.HandleFunc("/endless", func(rw http.ResponseWriter, r *http.Request) {
		for end := time.Now().Add(2 * Timeout); r.Context().Err() == nil && time.Now().Before(end); time.Sleep(5 * time.Millisecond) {
			fmt.Fprintln(rw, "more")
			Flush(rw)
		}
	})
}

// Download begins an endless download, and returns once its bytes arrive.
func (r Shell) Download(curlArgs string) {
	r.Helper()
	r.Do("rm -f /tmp/got; curl -sSN -o /tmp/got " + curlArgs + " 2>/tmp/err & download=$!")
	r.Do("until test -s /tmp/got; do kill -0 $download || { cat /tmp/err; break; }; sleep 0.01; done").Prints("")
}

func (r Shell) WantDownloadCut() {
	r.Helper()
	r.Do("wait $download").Fails()
}

func (r Shell) WantDownloadGoingOn() {
	r.Helper()
	r.Do("size=$(($(wc -c </tmp/got) + 200)); until test $(wc -c </tmp/got) -gt $size; do kill -0 $download || break; sleep 0.01; done").Prints("")
}

func (w *World) AwaitEvent(kind audit.Kind, reason audit.Reason, words string) {
	w.Helper()
	w.Eventually(fmt.Sprintf("the log has %s, %s, %q", kind, reason, words), func() bool {
		for rec, err := range audit.Read(strings.NewReader(w.Postern("log", "--json").Stdout)) {
			if err == nil && rec.Kind == kind && rec.Reason == reason && strings.Contains(rec.Message, words) {
				return true
			}
		}
		return false
	})
}

func (w *World) Questions() []approval.Question {
	w.Helper()
	var all []approval.Question
	for line := range strings.Lines(w.Postern("approvals", "--json").Succeeds().Stdout) {
		var q approval.Question
		w.Must(json.Unmarshal([]byte(line), &q))
		all = append(all, q)
	}
	return all
}

// AwaitQuestion returns the only question, once that many clients wait for it.
func (w *World) AwaitQuestion(waiting int) approval.Question {
	w.Helper()
	var all []approval.Question
	w.Eventually("a question is asked", func() bool {
		all = w.Questions()
		return slices.ContainsFunc(all, func(q approval.Question) bool { return q.Waiting == waiting })
	})
	if len(all) != 1 {
		w.Fatalf("want one question, got %+v", all)
	}
	return all[0]
}

func (w *World) WantNoQuestion() {
	w.Helper()
	w.Postern("approvals").Succeeds().Prints("nothing is waiting")
}
