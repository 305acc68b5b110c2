package snapshot

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"time"
)

// These bound what the store keeps.
const (
	maxAge = 30 * 24 * time.Hour
	// maxRuns applies to each outcome separately, so that harmless runs never push out one that lost
	// something.
	maxRuns = 20
	// spareBytes is what the store may hold beyond twice its largest snapshot.
	spareBytes = 1 << 30
)

// Prune removes what is past the store's bounds. It can be called while the run goes on.
func (r *Recording) Prune() error {
	return r.store.prune(time.Now(), spareBytes, r.snapshot == r.ID)
}

// prune removes old runs and the files that only they need. It reads the snapshots only if the store has
// grown or one is no longer needed.
func (s Store) prune(now time.Time, spare int64, grown bool) error {
	lock, err := s.lock()
	if err != nil {
		return err
	}
	defer lock.Close()
	runs, err := s.runs()
	if err != nil {
		return err
	}
	counts, needed := map[Outcome]int{}, map[string]bool{}
	runs = slices.DeleteFunc(runs, func(r Run) bool {
		if counts[r.Outcome]++; counts[r.Outcome] > maxRuns || now.Sub(r.Time) > maxAge {
			return os.Remove(s.runPath(r)) == nil
		}
		needed[r.snapshot] = true
		return false
	})
	if stored, err := os.ReadDir(s.path(snapshotsDir)); err != nil || !grown && len(stored) == len(needed) {
		return err
	}
	s.removeAbandonedScratches(now)
	snapshots, files := s.keepWithinSize(runs, spare)
	for _, r := range runs {
		if !snapshots[r.snapshot] {
			os.Remove(s.runPath(r))
		}
	}
	if l, err := s.loadLatest(); err == nil && !snapshots[l.Snapshot] {
		os.Remove(s.path(latestFile))
	}
	return errors.Join(removeOthers(s.path(snapshotsDir), snapshots), removeOthers(s.path(poolDir), files))
}

// keepWithinSize returns the snapshots that fit within the size limit, and the pool files that they need. The
// newest run has priority, then the runs that lost something, then the rest, each from newest to oldest.
func (s Store) keepWithinSize(runs []Run, spare int64) (snapshots, files map[string]bool) {
	rank := func(r Run) int {
		switch {
		case r == runs[0]:
			return 0
		case r.Outcome == Lost || r.Outcome == Deleted:
			return 1
		case r.Outcome == Unknown || r.Outcome == Rewritten:
			return 2
		}
		return 3
	}
	snapshots, files = map[string]bool{}, map[string]bool{}
	counted := map[objectFile]bool{}
	var total, largest int64
	for _, r := range slices.SortedStableFunc(slices.Values(runs), func(a, b Run) int { return cmp.Compare(rank(a), rank(b)) }) {
		if _, seen := snapshots[r.snapshot]; seen {
			continue
		}
		snap, err := s.loadSnapshot(r.snapshot)
		info, statErr := os.Stat(s.path(snapshotsDir, r.snapshot))
		if err != nil || statErr != nil {
			continue
		}
		size, extra := info.Size(), info.Size()
		var added []objectFile
		for _, repo := range snap {
			for _, f := range repo.Objects {
				if size += f.Size; !counted[f] {
					extra, added = extra+f.Size, append(added, f)
				}
			}
		}
		if snapshots[r.snapshot] = total+extra <= 2*max(largest, size)+spare; snapshots[r.snapshot] {
			total, largest = total+extra, max(largest, size)
			for _, f := range added {
				counted[f], files[f.poolName()] = true, true
			}
		}
	}
	return snapshots, files
}

// removeAbandonedScratches removes what an interrupted undo has left.
func (s Store) removeAbandonedScratches(now time.Time) {
	entries, _ := os.ReadDir(s.path(scratchDir))
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && now.Sub(info.ModTime()) > 24*time.Hour {
			os.RemoveAll(s.path(scratchDir, entry.Name()))
		}
	}
}

func removeOthers(dir string, kept map[string]bool) error {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if !kept[entry.Name()] {
			err = errors.Join(err, os.Remove(filepath.Join(dir, entry.Name())))
		}
	}
	return err
}
