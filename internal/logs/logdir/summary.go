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
	// countBudget bounds the bytes that Summarize reads through for counts.
	countBudget = 32 << 20
	// maxTail is how far from its end a log's last event is looked for.
	maxTail = 4 << 20
)

// A State is how a run stands.
type State string

// The states.
const (
	Running    State = "running"
	Exited     State = "exited"
	Killed     State = "killed" // it has no last record, and no writer
	Unreadable State = "unreadable"
)

// A Summary is a run at a glance.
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
	// Blocked and Monitored are nil for a log that was not read through.
	Blocked   *int   `json:"blocked,omitempty"`
	Monitored *int   `json:"monitored,omitempty"`
	File      string `json:"file"`
	Bytes     int64  `json:"bytes"`
}

// Summarize sums each log up from its two ends. It reads the newest through, for
// their counts, as far as a fixed budget goes.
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
	// Asked afterwards, a run that ends meanwhile would pass for killed.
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

// readStart takes the first record, and to count, all the others.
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
