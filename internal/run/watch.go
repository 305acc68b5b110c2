package run

import (
	"context"
	"time"

	"github.com/postern/postern/internal/util/platform"
)

const (
	// filePoll is how often the policy's files are looked at. Unlike inotify,
	// that works through links, for files yet to be made, and in any number of runs.
	filePoll = 200 * time.Millisecond
	// mistakeRetry is for a mistake that is mended elsewhere, as by making a missing list.
	mistakeRetry = 3 * time.Second
)

type stamp = platform.Stamp

func stampAll(paths []string) map[string]stamp {
	stamps := map[string]stamp{}
	for _, path := range paths {
		stamps[path], _ = platform.StampOf(path) // a missing file has the zero stamp
	}
	return stamps
}

// stampLists adds the lists, which are known only once they have been read. One
// that may have changed since the reading began is left out, and so is read again.
func (s *session) stampLists(began time.Time) {
	const coarsest = 2 * time.Second // of file systems' clocks
	for _, doc := range s.policy.Documents() {
		for path, stamp := range stampAll(doc.Lists) {
			if began.Sub(time.Unix(0, stamp.Changed)) > coarsest {
				s.stamps[path] = stamp
			}
		}
	}
}

// watchFiles reloads when a file has changed and then stood still: an editor may empty it before it writes.
func (s *session) watchFiles(ctx context.Context) {
	tick := time.NewTicker(filePoll)
	defer tick.Stop()
	taken, seen, takenAt := s.stamps, s.stamps, time.Now()
	for {
		select {
		case <-ctx.Done():
			return
		case <-tick.C:
		}
		now := stampAll(s.project.Watched(s.Flags, s.currentPolicy()))
		settled, moving := false, false
		for path, stamp := range now {
			if stamp != seen[path] {
				// The sandbox can keep a file of the workspace moving for ever.
				moving = moving || !inReach(path, s.writable)
			} else if stamp != taken[path] {
				settled = true
			}
		}
		if !moving && (settled || time.Since(takenAt) > mistakeRetry && s.hasMistake()) {
			s.reload()
			taken, takenAt = now, time.Now()
		}
		seen = now
	}
}

func (s *session) hasMistake() bool {
	s.reloading.mu.Lock()
	defer s.reloading.mu.Unlock()
	return s.reloading.mistaken
}
