package cli

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"os"
	"time"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/logs/logdir"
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

// followPoll is the longest that a new event waits to be shown.
const followPoll = 100 * time.Millisecond

// awaitFile returns once a log exists, and if needsEvent is set, once it has a whole line. It leaves every other
// error to whoever opens the log.
func awaitFile(warnings io.Writer, path string, needsEvent bool) {
	isAwaited := func() bool {
		for _, err := range (&logdir.Tail{Path: path}).Read(false) {
			return errors.Is(err, fs.ErrNotExist)
		}
		return needsEvent
	}
	if isAwaited() {
		fmt.Fprintf(warnings, "postern: waiting for %s\n", path)
	}
	for isAwaited() {
		time.Sleep(followPoll)
	}
}

// A followed log is one that may still grow.
type followed struct {
	logdir.Log
	tail logdir.Tail
}

// follow prints events as they are written. With --run it returns when that run ends, and otherwise only on
// an error.
func (r *logReader) follow(s logSource) error {
	var growing []*followed
	news := s.logs
	if len(news) == 0 {
		fmt.Fprintln(r.warnings, "postern: waiting for a run in this workspace")
	}
	for {
		for _, log := range news {
			growing = append(growing, &followed{log, logdir.Tail{Path: log.Path}})
		}
		still := growing[:0]
		for _, log := range growing {
			// Never test the lock of a --file: that could stop another run that is about to append to it.
			final := s.dir != "" && !log.Running()
			err := r.take(log.Path, log.tail.Read(final))
			if err != nil && (!final || !errors.Is(err, fs.ErrNotExist)) {
				return err
			} else if !final {
				still = append(still, log)
			}
		}
		if growing = still; s.run != "" && (r.pastRun || len(growing) == 0) {
			if !r.pastRun {
				r.warn("the run has no last record: it was killed")
			}
			r.end()
			return nil
		}
		err := r.out.Flush()
		if err != nil {
			return err
		}
		time.Sleep(followPoll)
		if news, err = s.newLogs(); err != nil {
			return err
		}
	}
}
