package session

import (
	"context"
	"time"

	"github.com/postern/postern/internal/util/fspath"
	"github.com/postern/postern/internal/util/platform"
)

const (
	// filePoll is how often the policy's files are checked. Unlike inotify, polling works
	// through links, for files that don't exist yet, and in any number of sessions.
	filePoll = 200 * time.Millisecond
	// typoRetry is how often a policy with a mistake is read again. The fix may be in a
	// file that is not watched, such as a list that was missing.
	typoRetry = 3 * time.Second
)

func stampAll(paths []string) map[string]platform.Stamp {
	stamps := map[string]platform.Stamp{}
	for _, path := range paths {
		stamps[path], _ = platform.StampOf(path) // A missing file has the zero stamp.
	}
	return stamps
}

// stampLists stamps the files that the policy refers to, which are known only after it is
// read. A file that may have changed since the reading began gets no stamp, so it is read again.
func (s *Session) stampLists(began time.Time) {
	const coarsestClock = 2 * time.Second // among file systems
	for _, doc := range s.Initial.Documents() {
		for path, stamp := range stampAll(doc.Lists) {
			if began.Sub(time.Unix(0, stamp.Changed)) > coarsestClock {
				s.stamps[path] = stamp
			}
		}
	}
}

// watchFiles reloads the policy when a file has changed and then stayed the same for one
// poll. The wait is for editors that empty a file before they write it.
func (s *Session) watchFiles(ctx context.Context) {
	tick := time.NewTicker(filePoll)
	defer tick.Stop()
	loaded, seen, loadedAt := s.stamps, s.stamps, time.Now()
	for {
		select {
		case <-ctx.Done():
			return
		case <-tick.C:
		}
		now := stampAll(s.Project.Watched(s.Flags, s.Current()))
		trigger, stillChanging := "", false
		for path, stamp := range now {
			if stamp != seen[path] {
				// The sandbox could delay reloads for ever by touching a file that it can write to.
				stillChanging = stillChanging || !fspath.InReach(path, s.Writable)
			} else if stamp != loaded[path] {
				trigger = path + " changed"
			}
		}
		if trigger == "" && time.Since(loadedAt) > typoRetry && s.hasTypo() {
			trigger = "the last reload found a mistake"
		}
		if trigger != "" && !stillChanging {
			s.reload(trigger)
			loaded, loadedAt = now, time.Now()
		}
		seen = now
	}
}

func (s *Session) hasTypo() bool {
	defer s.HoldReloads()()
	return s.reloads.hasTypo
}
