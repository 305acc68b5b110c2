//go:build linux

package protect

import (
	"cmp"
	"errors"
	"io/fs"
	"maps"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/format/gitignore"
	"github.com/postern/postern/internal/util/fspath"
	"github.com/postern/postern/internal/workspace/changeset"
	"github.com/postern/postern/internal/workspace/privatecopy"
)

// A walkDir is a directory to be walked, with what is known about it from the directories above.
type walkDir struct {
	changeset.Place
	git   changeset.Path // the innermost git directory that holds it; empty if there is none
	inGit bool           // it is below a .git, and so not in a work tree
}

// dotted reports whether a name in its path starts with a dot.
func (v walkDir) dotted() bool {
	return v.Path != "." && (v.Path[0] == '.' || strings.Contains(string(v.Path), "/."))
}

// A dirState is what the Guard last saw in a directory.
type dirState struct {
	walkDir
	below             walkDir // the context that it passes to its entries
	inode             uint64
	surveyed          int64 // its ctime before the sandbox started, or 0 if it was not there
	entries           map[string]entry
	subdirs, notable  []string // as in contents; subdirs is out of date after a partial listing
	watched           bool
	isStale           bool // it could not be read, so some changes are not known
	isGit, isCheckout bool
}

// A visit is a directory that a walk has yet to list.
type visit struct {
	walkDir
	deep    bool       // enter every subdirectory, and not only those that are new or have become part of a git directory
	names   eventNames // if it is not nil, nothing else has changed
	isRetry bool       // the directory has been given the rights that it lacked
}

// gitStorageDirs hold git's many data files, none of which is ever run.
var gitStorageDirs = []string{"objects", "refs", "logs", "lfs", "reftable", "rr-cache"}

// kindOf says what kind of protected file p is, or "" if it is none. git is the innermost git directory that
// holds it.
func (g *Guard) kindOf(p changeset.Place, git changeset.Path, isLink bool) (what string) {
	rel := string(p.Path)
	if g.SecretsOnly || strings.HasSuffix(rel, privatecopy.HeldSuffix) {
		return ""
	}
	if git != "" {
		what = inGitDir(strings.TrimPrefix(rel, string(git)+"/"), isLink)
	}
	for _, n := range g.Named {
		if n.Root == p.Root && (isWithin(p.Path, n.Path) && !isInPackage(rel) || isLink && isWithin(n.Path, p.Path)) {
			what = cmp.Or(what, n.What)
		}
	}
	if what == "" {
		what, _ = inWorkTree(rel, isLink)
	}
	if what != "" && what != policyFile && matches(g.unprotects, p, isLink) {
		what = ""
	}
	if what == "" && matches(g.protects, p, isLink) {
		what = byPolicy
	}
	return what
}

func matches(matchers []gitignore.Matcher, p changeset.Place, isDir bool) bool {
	return p.Root == 0 && slices.ContainsFunc(matchers, func(m gitignore.Matcher) bool { return m.Matches(string(p.Path), isDir) })
}

func isWithin(p, dir changeset.Path) bool { return fspath.Within(string(p), string(dir)) }

// isMounted reports whether a place has been read-only for the sandbox's whole life.
func (g *Guard) isMounted(p changeset.Place) bool {
	return g.masks[p] != nil && g.masks[p].IsHosts || len(g.Mounted) > 0 && fspath.WithinAny(g.abs(p), g.Mounted)
}

// gitOf returns the innermost git directory that holds a name, if that is known.
func (g *Guard) gitOf(p changeset.Place) changeset.Path {
	if d := g.dirs[p.Parent()]; d != nil {
		return d.below.git
	}
	return ""
}

func (g *Guard) sweepAll() error {
	g.sweptWith = len(g.Named)
	var roots []visit
	for i, fd := range g.roots {
		if fd >= 0 {
			roots = append(roots, visit{walkDir: walkDir{Place: changeset.Place{Root: i, Path: "."}}, deep: true})
		}
	}
	return g.sweep(roots...)
}

// sweep looks for protected names, secrets and changes in directories and below them, one level at a time.
func (g *Guard) sweep(level ...visit) (err error) {
	for len(level) > 0 {
		var next []visit
		for i, l := range g.listAll(level) {
			v := level[i]
			if errors.Is(l.err, unix.EACCES) && g.mayChmod() {
				g.modeRestorers = append(g.modeRestorers, g.grantOwner(v.Place, 0o500))
				v.isRetry = true
				l = g.list(v, g.dirs[v.Place])
			}
			if l.err == nil {
				next = g.absorb(v, &l, next)
				continue
			}
			if d := g.dirs[v.Place]; d != nil {
				d.isStale = true
			}
			if !fspath.IsGone(l.err) && !errors.Is(l.err, fs.ErrPermission) { // it is another user's, or waits for the end
				err = errors.Join(err, &fs.PathError{Op: "read", Path: g.abs(v.Place), Err: l.err})
			}
		}
		level = next
	}
	return err
}

// mayChmod is false while the sandbox runs, because one of its tests may depend on a mode.
func (g *Guard) mayChmod() bool { return g.phase != following && g.phase != inspecting }

// dirsPerWorker is the fewest directories that are worth waking another thread for.
const dirsPerWorker = 32

// listAll uses every core while somebody waits for it, and leaves them to the sandbox while that runs.
func (g *Guard) listAll(level []visit) []listing {
	listings := make([]listing, len(level))
	var taken atomic.Int64
	work := func() {
		for i := int(taken.Add(1)) - 1; i < len(level); i = int(taken.Add(1)) - 1 {
			listings[i] = g.list(level[i], g.dirs[level[i].Place])
		}
	}
	var others sync.WaitGroup
	for n := 1; g.phase != following && n < min(runtime.GOMAXPROCS(0), len(level)/dirsPerWorker); n++ {
		others.Go(work)
	}
	work()
	others.Wait()
	return listings
}

// absorb acts on a listing, makes it the directory's state, and appends the subdirectories to enter to next.
func (g *Guard) absorb(v visit, l *listing, next []visit) []visit {
	d := g.dirs[v.Place]
	if d == nil {
		d = &dirState{}
		g.dirs[v.Place] = d
	}
	g.recordChanges(l, d)
	for _, name := range l.gone {
		g.forget(v.Child(name))
	}
	isNew, wasCheckout := d.inode != l.inode, d.isCheckout
	if d.update(v.walkDir, l); g.phase == surveying {
		d.surveyed = l.changed
	}
	if d.isCheckout && !wasCheckout {
		v.deep = g.protectHooks(v.Place, !d.entries[".git"].isDir) || v.deep
	}
	g.noteSuspects(l)
	g.noteSecrets(l, isNew)
	if g.phase == following && !g.SecretsOnly {
		g.noteActivity(l)
	}
	for _, name := range l.subdirs {
		sub := walkDir{Place: v.Child(name), git: l.git, inGit: l.inGit}
		if l.inGit && l.git == l.Path && slices.Contains(gitStorageDirs, name) || g.IsShare && slices.Contains(g.Hidden, g.abs(sub.Place)) {
			g.forget(sub.Place)
			continue
		}
		switch {
		case !v.deep && g.dirs[sub.Place] != nil && g.dirs[sub.Place].git == sub.git && !g.watcher.takeMoved(sub.Place):
		case g.phase == following && !g.polling && isUnwatched(sub.Place):
			// A package install is probably under way, so this waits for the next poll.
			g.dirs[sub.Place] = cmp.Or(g.dirs[sub.Place], &dirState{})
			g.dirs[sub.Place].walkDir, g.dirs[sub.Place].inode = sub, 0
		default:
			next = append(next, visit{walkDir: sub, deep: true})
		}
	}
	return next
}

func (d *dirState) update(v walkDir, l *listing) {
	d.walkDir, d.below, d.inode, d.notable = v, l.walkDir, l.inode, l.notable
	d.watched, d.isStale, d.isGit, d.isCheckout = l.watched, false, l.git == v.Path, l.isCheckout
	if l.extent != partial {
		d.entries, d.subdirs = l.entries, l.subdirs
		return
	}
	for _, name := range l.gone {
		delete(d.entries, name)
	}
	maps.Copy(d.entries, l.entries)
}

// noteSuspects queues the protected names in a listing.
func (g *Guard) noteSuspects(l *listing) {
	names := l.notable
	if g.mayProtectAny(l.walkDir) {
		names = slices.Collect(maps.Keys(l.entries))
	} else if g.protects != nil {
		names = slices.Clip(names)
		for name, e := range l.entries {
			if slices.ContainsFunc(g.protects, func(m gitignore.Matcher) bool { return m.MatchesItself(string(l.Child(name).Path), e.isLink) }) {
				names = append(names, name)
			}
		}
	}
	for _, name := range names {
		if e := l.entries[name]; !e.isDir {
			g.noteSuspect(l.Child(name), l.git, e.isLink)
		}
	}
}

// mayProtectAny reports whether a file in a directory could be protected whatever its own name is. That is so
// for very few directories of a large tree.
func (g *Guard) mayProtectAny(v walkDir) bool {
	return v.git != "" || matches(g.protects, v.Place, true) || passesProtectedName(string(v.Path)) || slices.ContainsFunc(g.Named, func(n namedPlace) bool {
		return n.Root == v.Root && (v.Path == "." || isWithin(v.Path, n.Path) || isWithin(n.Path, v.Path))
	})
}

// noteActivity marks the private copies that a change in a directory may affect, and schedules a cover for a
// new protected directory.
func (g *Guard) noteActivity(l *listing) {
	if c := g.coverOf(l.Place); c != nil {
		c.dirty = true
	} else if (l.dotted() || g.Named != nil) && g.isCoveredWhole(l.Place) {
		g.scheduleCover(l.Place, false)
	}
	for _, c := range g.covers {
		c.dirty = c.dirty || c.Type == 0 && c.Parent() == l.Place
	}
}

func (g *Guard) forget(p changeset.Place) {
	d := g.dirs[p]
	if d == nil {
		return
	}
	for name, e := range d.entries {
		if e.isDir {
			g.forget(p.Child(name))
		}
	}
	g.recordRemoval(d)
	delete(g.dirs, p)
}
