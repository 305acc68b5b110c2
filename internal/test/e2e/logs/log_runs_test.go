//go:build linux

package logs

import (
	"encoding/json"
	"os"
	"strings"
	"testing"

	"github.com/postern/postern/internal/logs/logdir"
	"github.com/postern/postern/internal/test/e2e"
)

func listRuns(w *e2e.World) (runs []logdir.Summary) {
	w.Helper()
	for line := range strings.Lines(w.Postern("runs", "--json").Succeeds().Stdout) {
		var run logdir.Summary
		w.Must(json.Unmarshal([]byte(line), &run))
		runs = append(runs, run)
	}
	return runs
}

func TestRunsTellsHowEachRunStands(t *testing.T) {
	w := newReader(t)
	w.Postern("runs").Succeeds().Says("no run has been logged")
	w.Postern("runs", "--json").Succeeds().Prints("")
	w.Inside("curl -fs https://a.test/; exit 3")
	killed := w.Start(w.Sandboxed("echo doomed; read _"))
	killed.Expect("doomed")
	w.Must(killed.Cmd.Process.Kill())
	killed.Wait()
	going := w.Start(w.Sandboxed("echo going; read _"))
	going.Expect("going")
	defer going.Wait()

	runs := listRuns(w)
	hasRows(w.Postern("runs"), "^RUN STARTED DURATION MODE EXIT EVENTS BLOCKED COMMAND\n"+
		runs[0].Run+` [\d-]+ [\d:]+ [\d.ms]+ \S+ 3 3 1 sh -c 'curl .*\n`+
		runs[1].Run+" .* killed 1 0 sh -c 'echo doomed.*\n"+
		runs[2].Run+" .* running 1 0 sh -c 'echo going")

	// A log too large to read through, with a torn line at its end.
	lines := strings.SplitAfter(w.Read(runs[0].File), "\n")
	w.Write(runs[0].File, lines[0])
	w.Must(os.Truncate(runs[0].File, 1<<30))
	f, err := os.OpenFile(runs[0].File, os.O_WRONLY|os.O_APPEND, 0)
	w.Must(err)
	defer f.Close()
	_, err = f.WriteString("\n" + lines[1] + lines[2][:50])
	w.Must(err)
	hasRows(w.Postern("runs"), runs[0].Run+" .* killed 2 - sh -c 'curl", runs[1].Run+" .* killed 1 0 ")
}
