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

// recordChanges compares a directory's files with what it had. A file gets one event until it is deleted again.
func (g *Guard) recordChanges(l listing) {
	if !g.Record || l.inGit {
		return
	}
	d, logged := g.dirs[l.Place], make(map[string]bool, len(l.entries))
	for _, e := range l.entries {
		if e.IsDir() || strings.HasSuffix(e.Name(), privatecopy.Disarmed) {
			continue
		}
		var stat unix.Stat_t
		var change audit.Change
		done, had := d.logged[e.Name()]
		switch {
		case g.phase == surveying, done:
		case !had:
			change = audit.Created
		case unix.Fstatat(int(l.file.Fd()), e.Name(), &stat, unix.AT_SYMLINK_NOFOLLOW) == nil && stat.Ctim.Nano() > g.Started:
			change = audit.Modified
		}
		if logged[e.Name()] = done || change != ""; change != "" {
			g.Log(audit.Event{Kind: audit.File, Path: string(child(l.Place, e.Name()).Path), Change: change})
		}
	}
	g.recordDeleted(l.Place, d.logged, logged)
	d.logged = logged
}

func (g *Guard) recordDeleted(dir changeset.Place, before, now map[string]bool) {
	var gone []string
	for name := range maps.Keys(before) {
		if _, stays := now[name]; !stays {
			gone = append(gone, name)
		}
	}
	slices.Sort(gone)
	for _, name := range gone {
		g.Log(audit.Event{Kind: audit.File, Path: string(child(dir, name).Path), Change: audit.Deleted})
	}
}
