package changeset

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"sync"
)

// A sealer compares one root's upper tree with the host's.
type sealer struct {
	*Set
	root        int
	upper       tree
	inherited   map[Place]Change
	found       []Change
	hasWhiteout func() bool
}

// Seal computes the changes from what the sandbox wrote to the overlays, which must no longer be in use. If
// the disk is too full to record the result, the set is still usable, and Open seals it again.
func (s *Set) Seal() error {
	var all []Change
	for i := range s.Roots {
		if err := os.Chmod(s.Upper(i), 0o700); err != nil {
			return err
		}
		upper, err := openTree(s.Upper(i))
		if err != nil {
			return err
		}
		x := &sealer{Set: s, root: i, upper: upper, inherited: byPlace(s.Changes)}
		x.hasWhiteout = sync.OnceValue(func() bool { return findWhiteout(upper.FS()) })
		if err := errors.Join(x.compareDir(".", true, false), upper.Close()); err != nil {
			return err
		}
		all = append(all, x.found...)
	}
	sortChanges(all)
	s.Changes, s.Sealed = all, true
	if s.dropGone(); all == nil {
		return nil // there is nothing to lose, and sealing again is quick
	}
	if err := s.save(); !IsDiskFull(err) {
		return err
	}
	return nil
}

// compareDir compares one directory. onHost says that the host has a directory there too, and opaque that the
// overlay hid the host's files in it.
func (x *sealer) compareDir(dir Path, onHost, opaque bool) error {
	names, err := readDir(x.upper, dir)
	if err != nil {
		return err
	}
	for _, name := range names {
		if err := x.compare(Place{x.root, dir}.Child(name), onHost, opaque); err != nil {
			return err
		}
	}
	if onHost && opaque {
		return x.deleteChildren(dir, names)
	}
	return nil
}

func (x *sealer) compare(p Place, parentOnHost, opaque bool) (err error) {
	c, info := Change{Place: p}, fs.FileInfo(nil)
	if c.New, err = x.describeNew(p); err != nil {
		return err
	}
	if parentOnHost {
		if c.Old, info, err = describe(x.hosts[x.root], p); err != nil && !errors.Is(err, fs.ErrPermission) {
			return err
		}
	}
	wasDir := c.Old.Type == Dir
	// The overlay marks a file that it copied from the host. If the host no longer has that file, the host
	// has deleted it.
	c.Raced = c.Old.Type == "" && c.New.Type == File && x.hasAttribute(p.Path, "origin", "") && x.copiedInPlace(p)
	x.add(c, info)
	switch {
	case c.New.Type == Dir:
		return x.compareDir(p.Path, wasDir, opaque || x.hasAttribute(p.Path, "opaque", "y"))
	case wasDir:
		return x.deleteChildren(p.Path, nil)
	}
	return nil
}

// copiedInPlace distinguishes a file that the host deleted from one that the run renamed. Both have the
// overlay's mark, but only a deletion changes the host's directory.
func (x *sealer) copiedInPlace(p Place) bool {
	info, err := x.hosts[x.root].Lstat(string(p.Parent().Path))
	if err != nil || ctime(info) <= x.Started {
		return false
	}
	return !x.hasWhiteout()
}

// findWhiteout reports whether the tree has a whiteout, the marker that an overlay leaves at the old name
// after a rename.
func findWhiteout(upper fs.FS) (found bool) {
	_ = fs.WalkDir(upper, ".", func(_ string, d fs.DirEntry, err error) error {
		if found = err != nil || d.Type()&fs.ModeCharDevice != 0; found {
			return fs.SkipAll
		}
		return nil
	})
	return found
}

// describeNew returns the entry of a held file, and makes the file readable for its owner; the manifest keeps
// the real mode. A whiteout, pipe or socket counts as nothing.
func (x *sealer) describeNew(p Place) (Entry, error) {
	info, err := x.upper.Lstat(string(p.Path))
	if err != nil {
		return Entry{}, err
	}
	needed := map[fs.FileMode]fs.FileMode{0: 0o400, fs.ModeDir: 0o700}[info.Mode().Type()]
	if info.Mode()&needed != needed {
		if err := x.upper.Chmod(string(p.Path), info.Mode().Perm()|needed); err != nil {
			return Entry{}, err
		}
		x.opened = append(x.opened, Change{Place: p, New: Entry{Mode: info.Mode().Perm()}})
	}
	e, _, err := describe(x.upper, p)
	if e.Type == Other {
		return Entry{}, err
	} else if needed != 0 {
		e.Mode = info.Mode().Perm()
	}
	return e, err
}

func (x *sealer) deleteChildren(dir Path, except []string) error {
	names, err := readDir(x.hosts[x.root], dir)
	if errors.Is(err, fs.ErrPermission) {
		return nil // apply refuses to delete what it can't see into
	} else if err != nil {
		return err
	}
	slices.Sort(except)
	for _, name := range names {
		if _, kept := slices.BinarySearch(except, name); kept {
			continue
		}
		p := Place{x.root, dir}.Child(name)
		old, info, err := describe(x.hosts[x.root], p)
		if x.add(Change{Place: p, Old: old}, info); err == nil && old.Type == Dir {
			err = x.deleteChildren(p.Path, nil)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", p.Path, err)
		}
	}
	return nil
}

func (x *sealer) add(c Change, host fs.FileInfo) {
	if c.Old == c.New {
		return
	}
	c.Raced = c.Raced || host != nil && ctime(host) > x.Started
	// The earlier run deleted this file's directory without having seen the file.
	if above, ok := x.inherited[c.Parent()]; ok && above.Old.Type == Dir && above.New.Type != Dir && c.Old.Type != "" {
		c.Raced = true
	}
	if earlier, ok := x.inherited[c.Place]; ok {
		c.Old, c.Raced = earlier.Old, earlier.Raced
	}
	if c.Old != c.New || c.Raced {
		x.found = append(x.found, c)
	}
}
