package cli

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"github.com/postern/postern/internal/logs/logdir"
)

// followPoll is the longest that a new event waits to be shown.
const followPoll = 100 * time.Millisecond

// A followed log is one that may still grow.
type followed struct {
	logdir.Log
	tail logdir.Tail
}

// follow prints events as they are written. With --run it returns when that run ends, and otherwise only on
// an error.
func (r *logReader) follow(s logSource) error {
	var growing []*followed
	news, arrivals := s.logs, newArrivals(s)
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
		if s.dir != "" && s.run == "" {
			news, err = arrivals.next()
		} else {
			news = nil
		}
		if err != nil {
			return err
		}
	}
}

// arrivals finds the logs that are new in a directory.
type arrivals struct {
	dir     string
	seen    map[string]bool
	changed time.Time // the directory's modification time, set once a listing is known to be later than that
}

func newArrivals(s logSource) *arrivals {
	a := &arrivals{dir: s.dir, seen: map[string]bool{}}
	for _, log := range s.known {
		a.seen[log.Path] = true
	}
	return a
}

func (a *arrivals) next() (news []logdir.Log, err error) {
	if info, err := os.Stat(a.dir); err == nil && info.ModTime().Equal(a.changed) {
		return nil, nil
	} else if err == nil && time.Since(info.ModTime()) > clockSlack {
		a.changed = info.ModTime()
	}
	logs, err := logdir.List(a.dir)
	for _, log := range logs {
		if !a.seen[log.Path] {
			a.seen[log.Path], news = true, append(news, log)
		}
	}
	return news, err
}
