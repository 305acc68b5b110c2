package logdir

import (
	"io/fs"
	"slices"
	"time"

	"github.com/postern/postern/policy"
)

// sweepFormat must change whenever the fields of sweep do, because sweep is saved as raw bytes.
const sweepFormat = 1

// A sweep decides which logs to delete. It accepts them in any order and has a fixed size, so saving and
// resuming it costs the same for any number of logs.
//
// It searches for the oldest log that fits within MaxSize, in a few passes over the directory. Each pass
// divides a span of start times into slices and adds up the sizes in each. The next pass looks only at the
// slice in which the total went over. The first pass deletes nothing, and is the only one if nothing needs
// deleting. Times are in microseconds.
type sweep struct {
	Format  uint32
	MaxAge  time.Duration
	MaxSize int64
	Began   int64
	Done    bool

	// These are from the first pass.
	Surveyed       bool
	AnyExpired     bool
	Newest, Second int64 // the start times of the two newest logs
	NewestEnded    int64 // the start time of the newest log that is not being written

	// Logs that started before From don't fit, and those from To on do.
	From, To int64
	Offset   int64 // the offset at which to continue reading the directory
	Fitting  int64 // the size of the logs from To on
	Slices   [64]slice
}

// A slice sums up the logs that started in a part of a sweep's span.
type slice struct{ Size, First, Last int64 }

func newSweep(limits policy.Retention, now time.Time) sweep {
	return sweep{Format: sweepFormat, MaxAge: limits.MaxAge, MaxSize: limits.MaxSize, Began: now.UnixMicro(), To: now.UnixMicro() + 1}
}

// shouldDelete records a log, and reports whether to delete it. The caller must still skip a log that is being
// written.
func (s *sweep) shouldDelete(log Log, info fs.FileInfo) bool {
	started := log.Started.UnixMicro()
	if !s.Surveyed && started <= s.Began {
		s.Newest, s.Second = max(s.Newest, started), max(s.Second, min(s.Newest, started))
		if started > s.NewestEnded && !log.Running() {
			s.NewestEnded = started
		}
	}
	switch expired := time.UnixMicro(s.Began).Sub(info.ModTime()) > s.MaxAge; {
	case expired || started < s.From:
		s.AnyExpired = s.AnyExpired || expired
		// Keep the previous run's log. Both tests are needed, because the caller's own run may have ended by
		// now, and others may have started since.
		return s.Surveyed && started < min(s.Second, s.NewestEnded)
	case started >= s.To:
		s.Fitting += info.Size()
	case info.Size() > 0:
		part := &s.Slices[(started-s.From)/((s.To-s.From)/int64(len(s.Slices))+1)]
		if part.Size == 0 {
			part.First = started
		}
		*part = slice{part.Size + info.Size(), min(part.First, started), max(part.Last, started)}
	}
	return false
}

// endPass narrows the span for another pass, or ends the sweep.
func (s *sweep) endPass() {
	s.Done = s.Surveyed || !s.AnyExpired
	for _, part := range slices.Backward(s.Slices[:]) {
		if s.Fitting += part.Size; s.Fitting > s.MaxSize && part.Size > 0 {
			if s.From, s.To, s.Done = part.First, part.Last+1, false; part.First == part.Last {
				s.From = s.To
			}
			break
		}
	}
	s.Surveyed, s.Offset, s.Fitting = true, 0, 0
	clear(s.Slices[:])
}
