package view

import (
	"cmp"
	"fmt"
	"io"
	"strconv"
	"time"

	"github.com/postern/postern/internal/explain"
	"github.com/postern/postern/internal/logs/logdir"
)

// PrintRuns prints a table of runs.
func PrintRuns(w io.Writer, runs []logdir.Summary) {
	rows := [][]string{{"RUN", "STARTED", "DURATION", "MODE", "EXIT", "EVENTS", "BLOCKED", "COMMAND"}}
	for _, run := range runs {
		exit, blocked, command := string(run.State), "-", explain.Shorten(explain.CommandLine(run.Command), 60)
		if run.Exit != nil {
			exit = strconv.Itoa(*run.Exit)
		}
		if run.Blocked != nil {
			if blocked = strconv.Itoa(*run.Blocked); *run.Monitored > 0 {
				blocked += fmt.Sprintf(" (+%d let out)", *run.Monitored)
			}
		}
		rows = append(rows, []string{
			run.Run, run.Started.Local().Format(time.DateTime), duration(float64(run.Millis)), cmp.Or(run.Mode, "-"),
			exit, strconv.FormatUint(run.Events, 10), blocked, command,
		})
	}
	widths := make(columns, len(rows[0]))
	for _, row := range rows {
		widths.fit(row)
	}
	for _, row := range rows {
		widths.print(w, row)
	}
}
