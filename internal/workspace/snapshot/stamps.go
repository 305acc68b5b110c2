package snapshot

import (
	"slices"
	"time"

	"github.com/postern/postern/internal/util/platform"
)

// stamps tell whether a repository has changed, without reading it.
type stamps []pathStamp

type pathStamp struct {
	Path  string
	Stamp platform.Stamp // zero for a missing file
}

func (all stamps) areCurrent() bool {
	return !slices.ContainsFunc(all, func(s pathStamp) bool {
		now, _ := platform.StampOfLink(s.Path)
		return now != s.Stamp
	})
}

// areRacy reports whether a file had changed so shortly before a scan began that
// a second change could get the same time. Some file systems count whole seconds.
func (all stamps) areRacy(began time.Time) bool {
	return slices.ContainsFunc(all, func(s pathStamp) bool {
		tick := 10 * time.Millisecond
		if s.Stamp.Changed%int64(time.Second) == 0 {
			tick = 2 * time.Second
		}
		return s.Stamp.Changed > began.Add(-tick).UnixNano()
	})
}
