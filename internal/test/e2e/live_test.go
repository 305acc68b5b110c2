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

// A liveRun is a sandbox that stays up, and runs one line of shell after another.
type liveRun struct{ *process }

const liveScript = `echo up; while IFS= read -r line; do eval "$line" </dev/null 2>&1; printf '\n@@%d\n' $?; done`

func (w *world) liveRun(flags ...string) liveRun {
	w.Helper()
	return w.startLive(w.sandboxed(liveScript, flags...))
}

func (w *world) startLive(cmd *exec.Cmd) liveRun {
	w.Helper()
	cmd.Cancel, cmd.WaitDelay = nil, 0 // it lasts through many steps, each with its own patience
	r := liveRun{w.start(cmd)}
	w.Cleanup(func() { _ = cmd.Process.Kill() })
	r.expect("up")
	return r
}

func (r liveRun) begin(line string) {
	_, err := io.WriteString(r.stdin, line+"\n")
	r.must(err)
}

// end waits for the line that was begun.
func (r liveRun) end() result {
	r.Helper()
	defer time.AfterFunc(patience, func() { _ = r.cmd.Process.Kill() }).Stop()
	out := result{TB: r.TB}
	for {
		line, err := r.stdout.ReadString('\n')
		if status, ended := strings.CutPrefix(line, "@@"); ended {
			out.status, _ = strconv.Atoi(strings.TrimSpace(status))
			return out
		} else if err != nil {
			r.Fatalf("the sandbox has ended\n%s%s", out.stdout, r.wait().stderr)
		}
		out.stdout += line
	}
}

func (r liveRun) do(line string) result {
	r.Helper()
	r.begin(line)
	return r.end()
}

// getUntilAllowed is a blocked loop. It is bounded by patience.
func getUntilAllowed(url string) string {
	return "for i in $(seq 3000); do curl -sf " + url + " && break; sleep 0.02; done"
}

// serveEndless has /endless send a line every few milliseconds, until the client goes.
func (w *world) serveEndless() {
	w.net.Mux.HandleFunc("/endless", func(rw http.ResponseWriter, r *http.Request) {
		for end := time.Now().Add(2 * patience); r.Context().Err() == nil && time.Now().Before(end); time.Sleep(5 * time.Millisecond) {
			fmt.Fprintln(rw, "more")
			flush(rw)
		}
	})
}

// download begins an endless download, and returns once its bytes arrive.
func (r liveRun) download(curlArgs string) {
	r.Helper()
	r.do("rm -f /tmp/got; curl -sSN -o /tmp/got " + curlArgs + " 2>/tmp/err & download=$!")
	r.do("until test -s /tmp/got; do kill -0 $download || { cat /tmp/err; break; }; sleep 0.01; done").prints("")
}

func (r liveRun) wantDownloadCut() {
	r.Helper()
	r.do("wait $download").fails()
}

func (r liveRun) wantDownloadGoingOn() {
	r.Helper()
	r.do("size=$(($(wc -c </tmp/got) + 200)); until test $(wc -c </tmp/got) -gt $size; do kill -0 $download || break; sleep 0.01; done").prints("")
}

func (w *world) awaitEvent(kind audit.Kind, reason audit.Reason, words string) {
	w.Helper()
	w.eventually(fmt.Sprintf("the log has %s, %s, %q", kind, reason, words), func() bool {
		for rec, err := range audit.Read(strings.NewReader(w.postern("log", "--json").stdout)) {
			if err == nil && rec.Kind == kind && rec.Reason == reason && strings.Contains(rec.Message, words) {
				return true
			}
		}
		return false
	})
}

func (w *world) questions() []approval.Question {
	w.Helper()
	var all []approval.Question
	for line := range strings.Lines(w.postern("approvals", "--json").succeeds().stdout) {
		var q approval.Question
		w.must(json.Unmarshal([]byte(line), &q))
		all = append(all, q)
	}
	return all
}

// awaitQuestion returns the only question, once that many clients wait for it.
func (w *world) awaitQuestion(waiting int) approval.Question {
	w.Helper()
	var all []approval.Question
	w.eventually("a question is asked", func() bool {
		all = w.questions()
		return slices.ContainsFunc(all, func(q approval.Question) bool { return q.Waiting == waiting })
	})
	if len(all) != 1 {
		w.Fatalf("want one question, got %+v", all)
	}
	return all[0]
}

func (w *world) wantNoQuestion() {
	w.Helper()
	w.postern("approvals").succeeds().prints("nothing is waiting")
}
