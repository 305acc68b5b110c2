package cli

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"os"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/logs/view"
)

// maxWarnings is how many damaged lines are named one by one.
const maxWarnings = 3

// A logReader reads events from files, and passes those that match a filter to a view.
type logReader struct {
	filter   view.Filter
	view     view.View
	out      *bufio.Writer // the writer that the view prints to
	warnings io.Writer

	events, damaged int
	// inRun and pastRun say whether the filter's run has been reached, and whether it is over.
	inRun, pastRun bool
}

// read shows the logs as they are now.
func (r *logReader) read(s logSource) error {
	for _, log := range s.logs {
		f, err := os.Open(log.Path)
		if errors.Is(err, fs.ErrNotExist) && len(s.logs) > 1 {
			continue // it has just been pruned
		} else if err != nil {
			return err
		}
		err = r.take(log.Path, audit.Read(f))
		if f.Close(); err != nil {
			return err
		}
	}
	if r.events == 0 && r.damaged > 0 {
		return fmt.Errorf("%s holds no event that this postern can read", s.logs[0].Path)
	}
	r.end()
	return nil
}

func (r *logReader) take(path string, records iter.Seq2[audit.Record, error]) error {
	var rec audit.Record // declared once, because passing it to the view moves it to the heap
	var err error
	for rec, err = range records {
		if err != nil && !isDamage(err) {
			return err
		} else if err != nil {
			if r.damaged++; r.damaged <= maxWarnings {
				r.warn("%s: skipped %v", path, err)
			}
			continue
		}
		if r.events++; rec.Run == r.filter.Run && rec.Run != "" {
			r.inRun, r.pastRun = true, rec.Phase == audit.End
		} else if r.inRun {
			r.pastRun = true
		}
		if r.filter.Match(&rec.Event) {
			r.view.Add(&rec)
		}
	}
	return nil
}

func (r *logReader) end() {
	r.view.End()
	if r.damaged > maxWarnings {
		r.warn("skipped %d damaged lines in all", r.damaged)
	}
}

// warn flushes the view's output first, so that the warning appears in the right place.
func (r *logReader) warn(format string, args ...any) {
	_ = r.out.Flush() // the last Flush returns the same error
	fmt.Fprintf(r.warnings, "postern: warning: "+format+"\n", args...)
}
