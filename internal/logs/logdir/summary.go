package logdir

import (
	"io"
	"os"
	"slices"
	"time"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/logs/summary"
)

const (
	// countBudget is how many bytes of logs Summarize reads in full to count their blocks.
	countBudget = 32 << 20
	// maxTail is how far back from the end of a log to look for its last event.
	maxTail = 4 << 20
)

// A State says whether a run is still going, or how it ended.
type State string

// The states.
const (
	Running    State = "running"
	Exited     State = "exited"
	Killed     State = "killed" // the log has no last record, and nothing is writing it
	Unreadable State = "unreadable"
)

// A Summary describes one run, as postern runs lists it.
type Summary struct {
	Run     string    `json:"run"`
	Started time.Time `json:"started"`
	// Millis is the time to the last event, or to now while it is running.
	Millis  int64    `json:"ms"`
	Command []string `json:"command,omitempty"`
	Mode    string   `json:"mode,omitempty"` // at the start
	State   State    `json:"state"`
	Exit    *int     `json:"exit,omitempty"`
	Events  uint64   `json:"events"`
	// Blocked and Monitored are nil if the log was not read in full.
	Blocked   *int   `json:"blocked,omitempty"`
	Monitored *int   `json:"monitored,omitempty"`
	File      string `json:"file"`
	Bytes     int64  `json:"bytes"`
}

// Summarize describes each log from its first and last events. It also counts the blocks in the newest logs,
// up to a fixed total size.
func Summarize(logs []Log) []Summary {
	summaries := make([]Summary, len(logs))
	budget := int64(countBudget)
	for i, log := range slices.Backward(logs) {
		if summaries[i] = summarize(log, budget); summaries[i].Blocked != nil {
			budget -= summaries[i].Bytes
		}
	}
	return summaries
}

func summarize(log Log, budget int64) Summary {
	s := Summary{Run: log.Run, Started: log.Started, File: log.Path, State: Unreadable}
	// Check this before reading, or a run that ends in between would look as if it had been killed.
	running := log.Running()
	f, err := open(log.Path)
	if err != nil {
		return s
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil || !info.Mode().IsRegular() {
		return s
	}
	s.Bytes = info.Size()
	s.readStart(f, s.Bytes <= budget)
	last, found := lastEvent(f, s.Bytes)
	if found {
		s.Events, s.Millis = last.Seq, max(0, last.Time.Sub(log.Started).Milliseconds())
	}
	switch {
	case last.Phase == audit.End:
		s.State, s.Exit = Exited, last.Exit
	case running:
		s.State, s.Millis = Running, max(0, time.Since(log.Started).Milliseconds())
	case found || s.Bytes == 0:
		s.State = Killed
	}
	return s
}

// readStart reads the first record. If count is true, it reads the rest too and counts the blocks.
func (s *Summary) readStart(f *os.File, count bool) {
	var counter summary.Counter
	var rec audit.Record // declared once, as it escapes to the heap
	var err error
	for rec, err = range audit.Read(io.NewSectionReader(f, 0, s.Bytes)) {
		if err == nil && rec.Number == 1 {
			s.Command, s.Mode = rec.Command, rec.Mode
		}
		if !count {
			return
		} else if err == nil {
			counter.Add(&rec.Event)
		}
	}
	totals := counter.Totals()
	s.Blocked, s.Monitored = new(totals.Blocked), new(totals.Monitored)
}

func lastEvent(f *os.File, size int64) (last audit.Event, found bool) {
	for tail := int64(1 << 10); !found && tail <= maxTail; tail *= 4 {
		from := max(0, size-tail)
		for rec, err := range audit.Read(io.NewSectionReader(f, from, size-from)) {
			if err == nil && (from == 0 || rec.Number > 1) {
				last, found = rec.Event, true
			}
		}
		if from == 0 {
			break
		}
	}
	return last, found
}
