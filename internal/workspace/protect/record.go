//go:build linux

package protect

import (
	"maps"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/workspace/changeset"
	"github.com/postern/postern/internal/workspace/privatecopy"
)

// modifiedSince returns the files that a directory had and still has, which have changed and have had no event.
func modifiedSince(started int64, dir int, now, before map[string]entry) (names []string) {
	var stat unix.Stat_t
	for name, e := range now {
		if was, had := before[name]; had && !e.isDir && !was.isDir && !was.isLogged &&
			unix.Fstatat(dir, name, &stat, unix.AT_SYMLINK_NOFOLLOW) == nil && stat.Ctim.Nano() > started {
			names = append(names, name)
		}
	}
	return names
}

// recordChanges logs how a listing differs from the directory's last state, and marks the files in it that have
// had their event. A file gets one event until it is deleted again.
func (g *Guard) recordChanges(l *listing, d *dirState) {
	if !g.Record || l.inGit || g.phase == surveying {
		return
	}
	changes := map[string]audit.Change{}
	for _, name := range l.modified {
		changes[name] = audit.Modified
	}
	if l.extent != unchanged {
		for name, e := range l.entries {
			if was, had := d.entries[name]; !e.isDir && (!had || was.isDir) {
				changes[name] = audit.Created
			} else if was.isLogged && !e.isDir {
				e.isLogged = true
				l.entries[name] = e
			}
		}
	}
	for name := range changes {
		l.entries[name] = entry{isLink: l.entries[name].isLink, isLogged: true}
	}
	for _, name := range l.gone {
		if !d.entries[name].isDir {
			changes[name] = audit.Deleted
		}
	}
	g.logChanges(l.Place, changes)
}

// recordRemoval logs the files of a directory that is gone.
func (g *Guard) recordRemoval(d *dirState) {
	if !g.Record || d.below.inGit {
		return
	}
	changes := map[string]audit.Change{}
	for name, e := range d.entries {
		if !e.isDir {
			changes[name] = audit.Deleted
		}
	}
	g.logChanges(d.Place, changes)
}

func (g *Guard) logChanges(dir changeset.Place, changes map[string]audit.Change) {
	if len(changes) == 0 {
		return
	}
	for _, name := range slices.Sorted(maps.Keys(changes)) {
		if !strings.HasSuffix(name, privatecopy.HeldSuffix) {
			g.Log(audit.Event{Kind: audit.File, Path: string(dir.Child(name).Path), Change: changes[name]})
		}
	}
}
