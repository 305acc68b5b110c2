package changeset

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"
)

// tempName is fixed, so that a second apply cleans up after one that was killed.
const tempName = ".postern-apply"

// Conflicts returns those of the changes whose place the host has changed meanwhile.
func (s *Set) Conflicts(changes []Change) (conflicts []Change) {
	v, planned := s.view(), byPlace(changes)
	for _, c := range changes {
		if !v.fits(c, planned) {
			conflicts = append(conflicts, c)
		}
	}
	return conflicts
}

func (v hostView) fits(c Change, planned map[Place]Change) bool {
	now, err := v.entry(c.Place)
	switch {
	case err != nil, c.New.Type != "" && !v.canBeDir(c.Parent(), planned):
		return false
	case now.Type == Dir && c.New.Type == Dir:
		// A killed apply may have left the directory writable for its owner.
		return c.Old.Type != Dir || !c.Raced && now.Mode|0o700 == c.Old.Mode|0o700
	case now.Type == Dir && c.Old.Type == Dir:
		names, err := readDir(v.hosts[c.Root], c.Path)
		return err == nil && !c.Raced && !slices.ContainsFunc(names, func(name string) bool {
			_, goes := planned[c.Child(name)]
			return !goes
		})
	case now.Type == "" && c.Old.Type != "" && (c.Old.Type == Dir) != (c.New.Type == Dir):
		return true // an apply was killed between the two steps
	}
	return now == c.Old && !c.Raced
}

// canBeDir is false if the host has a file or a link where p needs a directory.
func (v hostView) canBeDir(p Place, planned map[Place]Change) bool {
	if v.isDir(p) || planned[p].New.Type == Dir {
		return true
	}
	now, err := v.entry(p)
	return err == nil && now.Type == "" && v.canBeDir(p.Parent(), planned)
}

// WithParents returns the changes together with the held changes that create their directories.
func (s *Set) WithParents(changes []Change) []Change {
	all, chosen, v := byPlace(s.Changes), byPlace(changes), s.view()
	for _, c := range changes {
		for dir := c.Parent(); c.New.Type != "" && !v.isDir(dir); dir = dir.Parent() {
			if parent, ok := all[dir]; ok {
				chosen[dir] = parent
			}
		}
	}
	changes = slices.Collect(maps.Values(chosen))
	sortChanges(changes)
	return changes
}

// An applier writes to the host. os.Root keeps it within the roots, whatever links appear meanwhile.
type applier struct {
	*Set
	modes map[Place]fs.FileMode // the modes that directories get at the end
	ready map[Place]bool
}

// Apply makes the changes on the host, and stops holding them. The caller must check for conflicts first.
func (s *Set) Apply(changes []Change) error {
	if err := s.Write(changes); err != nil {
		return err
	}
	return s.Release(changes)
}

// Write makes the changes on the host and syncs them, but keeps holding them.
func (s *Set) Write(changes []Change) error {
	a := &applier{s, map[Place]fs.FileMode{}, map[Place]bool{}}
	planned := byPlace(changes)
	isInTheWay := func(p Place) bool {
		for planned[p].New.Type == "" && planned[p].Old.Type != "" {
			p = p.Parent()
		}
		return planned[p].New.Type != "" && (planned[p].Old.Type == Dir) != (planned[p].New.Type == Dir)
	}
	var err error
	clearAll := func(inTheWay bool) {
		v := s.view()
		for _, c := range slices.Backward(changes) {
			if err == nil && v.isDir(c.Parent()) && inTheWay == (c.New.Type != "" || isInTheWay(c.Place)) {
				err = a.clear(c)
			}
		}
	}
	clearAll(true)
	// git's objects come first and its other files last, so that no ref ever names a missing object.
	for _, last := range []bool{false, true} {
		for _, c := range changes {
			if rest, inGit := c.InGitDir(); err == nil && c.New.Type != "" && last == (inGit && c.New.Type != Dir && !strings.HasPrefix(rest, "objects/")) {
				err = a.make(c)
			}
		}
	}
	// The other deletions come last, so that a crash leaves both names of a renamed file instead of neither.
	clearAll(false)
	for _, dir := range slices.Backward(slices.SortedFunc(maps.Keys(a.modes), Place.compare)) {
		err = errors.Join(err, s.hosts[dir.Root].Chmod(string(dir.Path), a.modes[dir]))
	}
	if err != nil {
		return err
	}
	s.Sync() // the held copies may go next
	return nil
}

// Sync returns once what was written to the roots is on the disk.
func (s *Set) Sync() {
	for _, root := range s.Roots {
		if f, err := os.Open(root); err == nil {
			_ = syncAll(f)
			f.Close()
		}
	}
}

// clear removes what a rename could not replace.
func (a *applier) clear(c Change) error {
	host := a.hosts[c.Root]
	info, err := host.Lstat(string(c.Path))
	if isAbsent(err) || err == nil && c.New.Type != "" && info.IsDir() == (c.New.Type == Dir) {
		return nil
	}
	if err := a.prepare(c.Parent()); err != nil {
		return err
	}
	delete(a.modes, c.Place)
	delete(a.ready, c.Place)
	return host.Remove(string(c.Path))
}

// prepare creates a directory, or temporarily makes an existing one writable for its owner.
func (a *applier) prepare(dir Place) error {
	if a.ready[dir] {
		return nil
	}
	host := a.hosts[dir.Root]
	info, err := host.Lstat(string(dir.Path))
	switch {
	case isAbsent(err):
		if err = a.prepare(dir.Parent()); err == nil {
			err = host.Mkdir(string(dir.Path), 0o777)
		}
	case err != nil:
	case !info.IsDir():
		err = fmt.Errorf("%s is not a directory", a.Show(dir))
	case info.Mode()&0o700 != 0o700:
		if _, set := a.modes[dir]; !set {
			a.modes[dir] = info.Mode()
		}
		err = host.Chmod(string(dir.Path), info.Mode()|0o700)
	}
	a.ready[dir] = err == nil
	return err
}

func (a *applier) make(c Change) error {
	if c.New.Type == Dir {
		if err := a.prepare(c.Place); err != nil {
			return err
		}
		info, err := a.hosts[c.Root].Lstat(string(c.Path))
		if err == nil {
			a.modes[c.Place] = c.New.Mode | info.Mode()&fs.ModeSetgid
		}
		return err
	}
	if err := a.prepare(c.Parent()); err != nil {
		return err
	}
	dir, err := a.hosts[c.Root].OpenRoot(string(c.Parent().Path))
	if err == nil {
		defer dir.Close()
		_ = dir.Remove(tempName)
		if err = a.write(c, dir); err == nil {
			err = dir.Rename(tempName, c.Base())
		}
		if err != nil {
			_ = dir.Remove(tempName)
		}
	}
	if err != nil {
		return fmt.Errorf("%s: %w", a.Show(c.Place), err)
	}
	return nil
}

// write creates a change's new file in dir, as tempName.
func (a *applier) write(c Change, dir *os.Root) error {
	content, err := a.OpenNew(c)
	if err != nil {
		return err
	}
	defer content.Close()
	if c.New.Type == Link {
		target, _ := io.ReadAll(content)
		return dir.Symlink(string(target), tempName)
	}
	return writeNew(dir.OpenFile, tempName, content, c.New.Mode)
}
