//go:build linux

package protect

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/util/fspath"
	"github.com/postern/postern/internal/workspace/changeset"
	"github.com/postern/postern/internal/workspace/privatecopy"
	"github.com/postern/postern/sandbox"
)

// A cover is a mount that keeps the sandbox from a file or directory of the host.
type cover struct {
	changeset.Place
	Type        fs.FileMode      `json:"type"`
	ParentInode uint64           `json:"parent"`         // the inode of the directory that has it
	Kind        privatecopy.Kind `json:"kind,omitempty"` // of its private copy; empty for a read-only mount
	// Since is the ctime after which every change below the cover is the host's. It is 0 while a process in
	// the sandbox may still have a file there open from before the mount.
	Since int64 `json:"since"`

	dir     int // a descriptor of that directory, which stays valid if it is moved
	copy    *privatecopy.Copy
	dirty   bool      // its copy needs a Sync
	missing time.Time // when the host's file was first found missing
}

// replaceGrace is how long an editor may take between deleting a file and writing its new version.
const replaceGrace = 300 * time.Millisecond

// sinceStart is the Since of a cover that was there before the sandbox.
const sinceStart = 1

// generatedDirs are filled and deleted by tools. A mount in one would break those tools, so its files are
// only watched.
var generatedDirs = strings.Fields("node_modules site-packages .build _deps .cache .terraform .tox .venv")

// mixedDirs contain protected names, but mostly ordinary work or a database, so they are not covered as a
// whole.
var mixedDirs = []string{".github", ".crush"}

// coverOf returns the cover that a place is in, or nil.
func (g *Guard) coverOf(p changeset.Place) *cover {
	for at := p; len(g.covers) > 0 && at.Path != "." && (at == p || !isBulky(at)); at = at.Parent() {
		if c := g.covers[at]; c != nil {
			return c
		}
	}
	return nil
}

// isHostsWork reports whether a name's current state can only be the host's work.
func (g *Guard) isHostsWork(now fileState) bool {
	if a := g.replacement(now.Place); a != nil && (!a.includes(now) || g.isMounted(now.Place)) {
		return a.includes(now)
	}
	c := g.coverOf(now.Place)
	return c != nil && c.Since != 0 && (now.Type == "" || now.Changed > c.Since)
}

// isCoveredWhole reports whether a directory gets one cover for all of its content. An agent's or editor's
// own directory does, because new settings files appear there.
func (g *Guard) isCoveredWhole(p changeset.Place) bool {
	d := g.dirs[p]
	if p.Path == "." || d == nil || d.isGit || d.inGit && !strings.EqualFold(p.Base(), "hooks") || slices.Contains(mixedDirs, strings.ToLower(p.Base())) {
		return false
	}
	return g.kindOf(p.Child("any"), d.git, false) != "" || protected().starts(p.Base()) && g.kindOf(p, d.git, true) != ""
}

// coverTarget returns the file or directory to cover in order to protect p. ok is false if no cover is
// possible or needed.
func (g *Guard) coverTarget(p changeset.Place) (unit changeset.Place, ok bool) {
	unit, inBulky := p, false
	for at := p.Parent(); at.Path != "."; at = at.Parent() {
		if c := g.covers[at]; c != nil {
			// Within a cover, another mount is possible only where the host's own directory shows through.
			if c.copy == nil || !fspath.WithinAny(strings.TrimPrefix(string(p.Path), string(at.Path)+"/"), c.copy.Except) {
				return p, false
			}
			break
		}
		if inBulky = inBulky || isBulky(at); !inBulky && g.isCoveredWhole(at) {
			unit = at
		}
	}
	d := g.dirs[unit.Parent()]
	above, _, _ := strings.Cut(string(unit.Parent().Path)+"/", ".git/")
	isGenerated := unit.Root == 0 && slices.ContainsFunc(strings.Split(above, "/"), func(name string) bool { return slices.Contains(generatedDirs, name) })
	return unit, d != nil && g.covers[unit] == nil && !isGenerated && !g.isMounted(unit) && !g.isMasked(unit)
}

// coverAll prepares a cover for all that the survey has found.
func (g *Guard) coverAll(alone bool) error {
	if !g.CanMount {
		return nil
	}
	mode := privatecopy.Leave
	if alone {
		mode = privatecopy.Hold
	}
	var places []changeset.Place
	for p, d := range g.dirs {
		if g.coverable[p] = true; (d.dotted() || d.git != "" || g.Named != nil) && g.isCoveredWhole(p) {
			places = append(places, p)
		}
	}
	for p, k := range g.files {
		if k.What != gitPointer {
			places = append(places, p)
		}
	}
	slices.SortFunc(places, comparePlaces)
	for _, p := range places {
		if unit, ok := g.coverTarget(p); ok {
			if err := g.addCover(unit, sinceStart, mode); err != nil {
				return fmt.Errorf("can't make the sandbox's copy of %s: %w", g.show(unit), err)
			}
		}
	}
	if alone && !g.IsShare {
		g.store.PruneConfigs()
	}
	return nil
}

func comparePlaces(a, b changeset.Place) int {
	return cmp.Or(cmp.Compare(a.Root, b.Root), cmp.Compare(a.Path, b.Path))
}

// addCover makes the copy, but does not mount it. If the place is gone, it does nothing.
func (g *Guard) addCover(p changeset.Place, since int64, mode privatecopy.Mode) error {
	c := &cover{Place: p, Since: since}
	var err error
	if c.dir, err = g.openAt(p.Parent(), unix.O_PATH|unix.O_DIRECTORY); err != nil {
		return nil //nolint:nilerr // its files are watched
	}
	var dir, stat unix.Stat_t
	err = errors.Join(unix.Fstat(c.dir, &dir), unix.Fstatat(c.dir, p.Base(), &stat, unix.AT_SYMLINK_NOFOLLOW))
	if c.ParentInode, c.Type = dir.Ino, typeOf(stat); err != nil || c.Type == fs.ModeIrregular {
		return unix.Close(c.dir)
	}
	switch inGit := g.dirs[p.Parent()].below.inGit; {
	case g.IsShare:
	case c.Type == 0 && inGit && inGitDir(p.Base(), false) == gitSettings:
		c.Kind = privatecopy.GitConfig
	case inGit, c.Type == fs.ModeSymlink, g.files[p].What == hardLink, unix.Faccessat(c.dir, p.Base(), unix.R_OK, 0) != nil:
	case c.Type == 0:
		c.Kind = privatecopy.File
	default:
		c.Kind = privatecopy.Directory
	}
	if g.openCopy(c); c.copy != nil {
		_, err = c.copy.Sync(mode)
		if errors.Is(err, privatecopy.ErrTooLarge) {
			g.tell(fmt.Sprintf("%s is read-only inside: %v", g.show(p), err), "to lift its protection, add it to unprotect in the policy's filesystem block")
			c.Kind, c.copy = "", nil
		} else if !c.copy.CanBeMounted() {
			// With no error, the host is replacing the file just now. It is watched until it can be covered.
			return errors.Join(err, unix.Close(c.dir))
		}
	}
	c.dirty = true
	g.covers[p], g.unsaved = c, true
	return nil
}

func typeOf(stat unix.Stat_t) fs.FileMode {
	if t, ok := map[uint32]fs.FileMode{unix.S_IFREG: 0, unix.S_IFDIR: fs.ModeDir, unix.S_IFLNK: fs.ModeSymlink}[stat.Mode&unix.S_IFMT]; ok {
		return t
	}
	return fs.ModeIrregular
}

func (g *Guard) sortedCovers() []*cover {
	return slices.SortedFunc(maps.Values(g.covers), func(a, b *cover) int { return comparePlaces(a.Place, b.Place) })
}

func (g *Guard) mount() error {
	var shadows []sandbox.Shadow
	for _, c := range g.sortedCovers() {
		s := sandbox.Shadow{Root: g.Roots[c.Root], Path: string(c.Path), Parent: c.ParentInode, Type: c.Type}
		if c.copy != nil {
			s.Source, s.Except = c.copy.Source(), c.copy.Except
		}
		shadows = append(shadows, s)
		isNested := c.Root == 0 && c.Parent().Path != "." && c.Parent().Path != ".git"
		if isNested {
			g.EnableShim("rm")
		}
		if len(g.Repos) > 0 && (isNested || c.Kind == privatecopy.File) {
			g.EnableShim("git")
		}
	}
	if len(g.masks) > 0 && g.isMountStale {
		if err := g.Masked(g.maskedPaths()); err != nil {
			return err
		}
	}
	shadows, g.isMountStale = append(shadows, g.maskShadows()...), false
	slices.SortFunc(shadows, func(a, b sandbox.Shadow) int { return cmp.Or(cmp.Compare(a.Root, b.Root), cmp.Compare(a.Path, b.Path)) })
	return g.box.SetShadows(shadows)
}

// checkCovers drops the covers whose file is gone, which only the host can cause. If the name returns within
// replaceGrace, the host has replaced the file. If it returns later, either side may have created it.
func (g *Guard) checkCovers() (waiting bool) {
	count := len(g.covers)
	for _, c := range g.sortedCovers() {
		var dir, stat unix.Stat_t
		fd, err := g.openAt(c.Parent(), unix.O_PATH|unix.O_DIRECTORY)
		if err == nil {
			err = errors.Join(unix.Fstat(fd, &dir), unix.Fstatat(fd, c.Base(), &stat, unix.AT_SYMLINK_NOFOLLOW), unix.Close(fd))
		}
		switch {
		case errors.Is(err, fs.ErrPermission):
		case dir.Ino != c.ParentInode:
			g.dropCover(c)
		case err == nil && typeOf(stat) == c.Type:
			c.missing = time.Time{}
		case err == nil && g.phase < recovering:
			// The host has changed the file's type, so it needs another kind of cover.
			g.dropCover(c)
			g.acceptAll(c.Place)
			g.scheduleCover(c.Place, true)
		case g.phase == following && (c.missing.IsZero() || time.Since(c.missing) < replaceGrace):
			c.missing, waiting = cmp.Or(c.missing, time.Now()), true
		default:
			g.dropCover(c)
		}
	}
	if len(g.covers) != count && g.phase == following {
		_ = g.mount() // the others stay as they are
	}
	return waiting
}

// retireCover removes a cover, whose files are watched from then on. It remembers the latest cover that a
// place has lost, because the sandbox may still write to its copy.
func (g *Guard) retireCover(c *cover) {
	delete(g.covers, c.Place)
	if earlier := g.retired[c.Place]; earlier != nil {
		unix.Close(earlier.dir)
	}
	g.retired[c.Place], g.unsaved = c, true
	delete(g.usersCovers, c.Place)
}

// dropCover retires a cover, and has the files below it judged as new.
func (g *Guard) dropCover(c *cover) {
	g.retireCover(c)
	for p, k := range g.files {
		if p.Root == c.Root && isWithin(p.Path, c.Path) {
			delete(g.files, p)
			g.suspects[p] = suspect{k.What, time.Now()}
		}
	}
}

// newDirWait is how long a new directory must exist before files in it are covered. A test's temporary
// directory is gone by then.
const newDirWait = 2 * time.Second

// scheduleCover schedules a cover for a place that has become protected during the run, or for a directory
// above it. A repository that the run created gets none, unless the place is known to be the user's.
func (g *Guard) scheduleCover(p changeset.Place, isUsers bool) {
	if !g.CanMount || g.phase == surveying || g.phase == inspecting {
		return
	}
	unit, ok := g.coverTarget(p)
	if c := g.coverOf(p); c != nil {
		unit = c.Place
	}
	g.usersCovers[unit] = g.usersCovers[unit] || isUsers
	due := time.Now().Add(privatecopy.QuietTime)
	switch {
	case !ok:
		return
	case isUsers, g.coverable[unit.Parent()], g.wasMoved(unit.Parent()):
	case g.gitOf(unit) != "":
		return
	default:
		due = due.Add(newDirWait)
	}
	if due.After(g.candidates[unit]) {
		g.candidates[unit] = due
	}
}

// wasMoved reports whether a directory had a cover under another name.
func (g *Guard) wasMoved(dir changeset.Place) bool {
	return anyOf(maps.Values(g.retired), func(c *cover) bool { return c.ParentInode == g.dirs[dir].inode })
}

// coverCandidates covers those that are due, or for which isUrgent is true. It returns the new covers, even if
// they could not be mounted, as when the sandbox has just ended.
func (g *Guard) coverCandidates(isUrgent func(changeset.Place) bool) (added []*cover) {
	for _, p := range slices.SortedFunc(maps.Keys(g.candidates), comparePlaces) {
		if !isUrgent(p) && (g.phase != following || time.Now().Before(g.candidates[p])) {
			continue
		}
		delete(g.candidates, p)
		if unit, ok := g.coverTarget(p); ok && unit == p && g.addCover(p, 0, privatecopy.Leave) == nil && g.covers[p] != nil {
			added = append(added, g.covers[p])
		}
	}
	if added != nil && g.phase == following && g.mount() != nil {
		for _, c := range added {
			g.retireCover(c)
		}
	}
	return added
}

// secureCovers sets Since for each new cover once the sandbox has no open file or hard link that bypasses it.
// It reports whether any cover is still waiting.
func (g *Guard) secureCovers() (waiting bool) {
	for _, c := range g.covers {
		if c.Since != 0 {
			continue
		}
		hasAlias := false
		holds, sure := g.box.MayHold(func() (inodes map[uint64]bool) {
			inodes, hasAlias = inodesBelow(g.abs(c.Place))
			return inodes
		})
		// A busy sandbox must not keep the user from editing what they have just applied.
		if !holds && !hasAlias && (sure || g.usersCovers[c.Place]) {
			c.Since, g.unsaved = time.Now().UnixNano(), true
		}
		waiting = waiting || c.Since == 0
	}
	return waiting
}

// inodesBelow returns the inodes at and below top. hasAlias reports that one of them may have a hard link
// elsewhere, or can't be read.
func inodesBelow(top string) (inodes map[uint64]bool, hasAlias bool) {
	inodes = map[uint64]bool{}
	err := filepath.WalkDir(top, func(path string, e fs.DirEntry, err error) error {
		var stat unix.Stat_t
		err = cmp.Or(err, unix.Lstat(path, &stat))
		inodes[stat.Ino] = true
		hasAlias = hasAlias || err == nil && !e.IsDir() && stat.Nlink > 1 && !isInPackage(path[len(top):])
		return err
	})
	return inodes, hasAlias || err != nil
}
