//go:build linux

package protect

import (
	"errors"
	"iter"
	"maps"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/util/fspath"
	"github.com/postern/postern/internal/workspace/mask"
)

// An entry is a name in a directory.
type entry struct {
	isDir, isLink bool
	isLogged      bool // the file has had its event
}

// contents are a directory's entries, or some of them.
type contents struct {
	entries map[string]entry
	subdirs []string
	notable []string // the files whose own name may be that of a protected file or of a secret
}

func (c *contents) add(e fspath.Dirent) {
	c.entries[e.Name] = entry{isDir: e.Type == unix.DT_DIR, isLink: e.Type == unix.DT_LNK}
	if e.Type == unix.DT_DIR {
		c.subdirs = append(c.subdirs, e.Name)
	} else if mayMatch(e.Name) || mask.MayBeSecret(e.Name) {
		c.notable = append(c.notable, e.Name)
	}
}

// An extent says how much of a directory a listing has read.
type extent int

const (
	whole     extent = iota
	partial          // only the names that inotify has reported, and the notable ones
	unchanged        // nothing, as the directory has the entries that it had before the run
)

// A listing is what the disk says of a directory.
type listing struct {
	walkDir // the context that it passes to its entries
	contents
	extent     extent
	gone       []string // the names that it had, and no longer has
	modified   []string // the files that have changed during the run and have had no event, if changes are recorded
	inode      uint64
	changed    int64
	watched    bool
	isCheckout bool
	err        error
}

// list reads a directory, of which d is the last state or nil. Apart from adding a watch, it changes nothing
// in the Guard, so while there is no watcher many can run at once.
func (g *Guard) list(v visit, d *dirState) (l listing) {
	fd, err := g.openAt(v.Place, unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return listing{err: err}
	}
	defer unix.Close(fd)
	var stat unix.Stat_t
	if err = unix.Fstat(fd, &stat); err == nil && stat.Mode&0o100 == 0 && g.mayChmod() && !v.isRetry {
		err = unix.Faccessat(fd, ".", unix.X_OK, 0)
	}
	if err != nil {
		return listing{err: err}
	}
	l = listing{inode: stat.Ino, changed: stat.Ctim.Nano()}
	l.watched = g.watcher.add(fd, v.Place) // before the listing, so that no change falls between the two
	isKnown := d != nil && d.inode == l.inode && d.walkDir == v.walkDir && !d.isStale
	switch {
	case isKnown && v.names != nil && l.readNames(fd, d, v.names):
		l.extent, l.walkDir, l.isCheckout = partial, d.below, d.isCheckout
	case isKnown && d.surveyed == l.changed && d.surveyed < g.Started && hasExactCtime(fd, &stat):
		l.extent, l.walkDir, l.isCheckout, l.contents = unchanged, d.below, d.isCheckout, contents{d.entries, d.subdirs, d.notable}
	default:
		l.err = l.readAll(fd, v.walkDir, d)
	}
	if g.Record && !l.inGit && d != nil {
		l.modified = modifiedSince(g.Started, fd, l.entries, d.entries)
	}
	return l
}

func (l *listing) readAll(fd int, v walkDir, d *dirState) error {
	all, err := fspath.AppendEntries(make([]fspath.Dirent, 0, 64), fd)
	if err != nil {
		return err
	}
	l.walkDir, l.contents, l.gone = v, contents{entries: make(map[string]entry, len(all))}, nil
	markers := gitMarkers{}
	for _, e := range all {
		if l.add(e); isGitMarker(e.Name) {
			markers[e.Name] = e.Type == unix.DT_DIR
		}
	}
	switch rest := strings.TrimPrefix(string(v.Path), string(v.git)+"/"); {
	case v.git != "" && inGitDir(rest+"/any", false) == gitHook: // all in it is a hook, whatever it poses as
	case strings.EqualFold(v.Base(), ".git") || v.Root > 0 && v.Path == ".":
		l.git, l.inGit = v.Path, true
	case markers.lookLikeGit(v.inGit):
		l.git = v.Path
	}
	l.isCheckout = markers.has(".git")
	if d != nil {
		l.noteGone(d, maps.Keys(d.entries))
	}
	return nil
}

// readNames looks only at the names that have had an event, so that its cost does not depend on how many
// others the directory has. It reports false if that is not enough.
func (l *listing) readNames(fd int, d *dirState, names eventNames) bool {
	if _, isOwn := names[""]; isOwn || anyOf(maps.Keys(names), isGitMarker) {
		return false
	}
	// Whether a notable name needs a mask or a cover can depend on the files beside it, such as a link's target.
	for _, name := range d.notable {
		names.add(name, false)
	}
	l.entries = make(map[string]entry, len(names))
	for name, isNew := range names {
		e, err := fspath.EntryAt(fd, name)
		if _, isListed := d.entries[name]; err == nil && (isListed || isNew) {
			l.add(e)
		} else if !errors.Is(err, unix.ENOENT) { // a file system that ignores case may have reported another spelling
			return false
		}
	}
	l.noteGone(d, maps.Keys(names))
	return true
}

// noteGone finds those of the names that are gone. A file that has become a directory is gone too, and the reverse.
func (l *listing) noteGone(d *dirState, names iter.Seq[string]) {
	for name := range names {
		before, had := d.entries[name]
		if now, has := l.entries[name]; had && (!has || now.isDir != before.isDir) {
			l.gone = append(l.gone, name)
		}
	}
}

// gitMarkers are those of a directory's names that make it a checkout or a git directory. Each is true for a directory.
type gitMarkers map[string]bool

func isGitMarker(name string) bool {
	return slices.ContainsFunc([]string{".git", "HEAD", "objects", "refs", "commondir", "worktrees"}, func(marker string) bool {
		return len(name) == len(marker) && strings.EqualFold(name, marker)
	})
}

func (m gitMarkers) has(marker string) bool { return m.hasFile(marker) || m.find(marker, true) }

func (m gitMarkers) hasFile(marker string) bool { return m.find(marker, false) }

func (m gitMarkers) find(marker string, wantDir bool) bool {
	for name, isDir := range m {
		if isDir == wantDir && strings.EqualFold(name, marker) {
			return true
		}
	}
	return false
}

// lookLikeGit is deliberately true for more directories than git accepts. Any directory that a later run
// could complete into a repository has then been guarded since it first had a HEAD. The common directory of a
// worktree needs no HEAD.
func (m gitMarkers) lookLikeGit(inGit bool) bool {
	if isDir, has := m["HEAD"]; has && !isDir {
		return true
	}
	return m.hasFile("HEAD") && (m.has("objects") || m.has("commondir")) || m.has("objects") && m.has("refs") && (inGit || m.has("worktrees"))
}

// exactDevices remembers hasExactCtime's answer for each file system.
var exactDevices sync.Map

// hasExactCtime reports whether every change to a directory's entries is sure to change its ctime. That is not
// so where times are kept in whole seconds, or come from a server or another operating system.
func hasExactCtime(fd int, stat *unix.Stat_t) bool {
	const zfs = 0x2fc12fc1
	isExact, known := exactDevices.Load(stat.Dev)
	if !known {
		var system unix.Statfs_t
		isExact = unix.Fstatfs(fd, &system) == nil && slices.Contains([]uint32{
			unix.EXT4_SUPER_MAGIC, unix.XFS_SUPER_MAGIC, unix.BTRFS_SUPER_MAGIC, unix.F2FS_SUPER_MAGIC, unix.BCACHEFS_SUPER_MAGIC,
			unix.TMPFS_MAGIC, unix.OVERLAYFS_SUPER_MAGIC, zfs,
		}, uint32(system.Type))
		exactDevices.Store(stat.Dev, isExact)
	}
	return isExact == true && stat.Ctim.Nsec != 0
}
