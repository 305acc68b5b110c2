package cli

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/explain"
	"github.com/postern/postern/internal/logs/summary"
	"github.com/postern/postern/internal/logs/view"
)

// pastRuns holds the flags with which suggest and check --replay select logged traffic.
type pastRuns struct {
	fileFlag         string // the name of the flag for file
	allByDefault     bool   // with no flag, every run is read, and not only the last
	file, run, since string
}

func (o *pastRuns) chosen() bool { return o.file+o.run+o.since != "" }

func (o *pastRuns) addFlags(cmd *cobra.Command) {
	cmd.Flags().StringVar(&o.file, o.fileFlag, "", "read the log in `FILE`, and not this workspace's")
	cmd.Flags().StringVar(&o.run, "run", "", "read only the run with this `ID`")
	cmd.Flags().StringVar(&o.since, "since", "", "read every run's events since `TIME`, as in 1h, 7d or 2026-01-02")
}

// runsRead describes the runs from which events were read.
type runsRead struct {
	count   int
	last    string
	command []string // the last run's command
}

func (r runsRead) String() string {
	if r.count == 1 {
		return fmt.Sprintf("run %.32s", r.last)
	}
	return explain.Count(r.count, "run")
}

// read calls each for every attempt in the selected runs.
func (o *pastRuns) read(cmd *cobra.Command, each func(*summary.Attempt)) (runs runsRead, err error) {
	if err := notEmpty(cmd, o.fileFlag, "run", "since"); err != nil {
		return runs, usageError(cmd, err)
	}
	var since time.Time
	if o.since != "" {
		if since, err = view.ParseSince(o.since, time.Now()); err != nil {
			return runs, usageError(cmd, fmt.Errorf("--since: %w", err))
		}
	}
	source, err := findLogs(o.file, o.run, since, false)
	if err != nil {
		return runs, err
	} else if o.allByDefault && !o.chosen() {
		source.logs = source.known
	}
	traffic := &trafficView{joiner: summary.Joiner{Each: each}}
	r := logReader{filter: view.Filter{Run: source.run, Since: since}, view: traffic, out: bufio.NewWriter(io.Discard), warnings: cmd.ErrOrStderr()}
	if err = r.read(source); err == nil && traffic.runs.count == 0 {
		err = errors.New("there is no event to go by; to list the runs: postern runs")
	}
	return traffic.runs, err
}

// A trafficView is a view that prints nothing. It passes events to a Joiner, and counts their runs.
type trafficView struct {
	joiner summary.Joiner
	runs   runsRead
}

func (v *trafficView) Add(rec *audit.Record) {
	if v.runs.count == 0 || rec.Run != v.runs.last {
		v.runs = runsRead{v.runs.count + 1, rec.Run, rec.Command}
	}
	v.joiner.Add(&rec.Event)
}

func (v *trafficView) End() { v.joiner.Flush() }
