//go:build linux

package e2e

import (
	"encoding/json"
	"os"
	"strings"
	"testing"

	"github.com/postern/postern/internal/logs/logdir"
)

func (w *world) runs() (runs []logdir.Summary) {
	w.Helper()
	for line := range strings.Lines(w.postern("runs", "--json").succeeds().stdout) {
		var run logdir.Summary
		w.must(json.Unmarshal([]byte(line), &run))
		runs = append(runs, run)
	}
	return runs
}

func TestRunsTellsHowEachRunStands(t *testing.T) {
	w := newReader(t)
	w.postern("runs").succeeds().says("no run has been logged")
	w.postern("runs", "--json").succeeds().prints("")
	w.inside("curl -fs https://a.test/; exit 3")
	killed := w.start(w.sandboxed("echo doomed; read _"))
	killed.expect("doomed")
	w.must(killed.cmd.Process.Kill())
	killed.wait()
	going := w.start(w.sandboxed("echo going; read _"))
	going.expect("going")
	defer going.wait()

	runs := w.runs()
	w.postern("runs").hasRows("^RUN STARTED DURATION MODE EXIT EVENTS BLOCKED COMMAND\n" +
		runs[0].Run + ` [\d-]+ [\d:]+ [\d.ms]+ \S+ 3 3 1 sh -c 'curl .*\n` +
		runs[1].Run + " .* killed 1 0 sh -c 'echo doomed.*\n" +
		runs[2].Run + " .* running 1 0 sh -c 'echo going")

	// A log too large to read through, with a torn line at its end.
	lines := strings.SplitAfter(w.read(runs[0].File), "\n")
	w.write(runs[0].File, lines[0])
	w.must(os.Truncate(runs[0].File, 1<<30))
	f, err := os.OpenFile(runs[0].File, os.O_WRONLY|os.O_APPEND, 0)
	w.must(err)
	defer f.Close()
	_, err = f.WriteString("\n" + lines[1] + lines[2][:50])
	w.must(err)
	w.postern("runs").hasRows(runs[0].Run+" .* killed 2 - sh -c 'curl", runs[1].Run+" .* killed 1 0 ")
}
