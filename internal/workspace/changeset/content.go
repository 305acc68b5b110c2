package changeset

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/postern/postern/internal/format/gitdir"
)

// OpenNew returns a change's new content, or its link's target.
func (s *Set) OpenNew(c Change) (io.ReadCloser, error) {
	upper, err := openTree(s.Upper(c.Root))
	if err != nil {
		return nil, err
	}
	defer upper.Close()
	return open(upper, c.Path, c.New.Type)
}

// OpenHost returns what the host has in a change's place now.
func (s *Set) OpenHost(c Change) (Entry, io.ReadCloser, error) {
	now, err := s.view().entry(c.Place)
	if err != nil {
		return now, nil, err
	}
	content, err := open(s.hosts[c.Root], c.Path, now.Type)
	return now, content, err
}

func open(root tree, p Path, t Type) (io.ReadCloser, error) {
	switch t {
	case File:
		return openFile(root, p)
	case Link:
		target, err := root.Readlink(string(p))
		return io.NopCloser(strings.NewReader(target)), err
	default:
		return io.NopCloser(strings.NewReader("")), nil
	}
}

// Host returns a root as the host has it. It is closed with the set.
func (s *Set) Host(root int) *os.Root { return s.hosts[root].Root }

// Locate returns the place of an absolute path, if it is within one of the roots.
func (s *Set) Locate(path string) (Place, bool) {
	for i, root := range slices.Backward(s.Roots) {
		if rel, err := filepath.Rel(root, path); err == nil && filepath.IsLocal(rel) {
			return Place{i, Path(rel)}, true
		}
	}
	return Place{}, false
}

// Find returns the change at a place. The changes must be sorted, as those of a sealed set are.
func (s *Set) Find(p Place) (Change, bool) {
	i, found := slices.BinarySearchFunc(s.Changes, p, Change.compare)
	if !found {
		return Change{}, false
	}
	return s.Changes[i], true
}

// ReadHost returns the content of a regular file on the host. Anything else reads as fs.ErrNotExist.
func (s *Set) ReadHost(p Place) ([]byte, error) {
	if info, err := s.hosts[p.Root].Lstat(string(p.Path)); isAbsent(err) || err == nil && !info.Mode().IsRegular() {
		return nil, fs.ErrNotExist
	}
	return readAll(openFile(s.hosts[p.Root], p.Path))
}

// ReadApplied is ReadHost for the workspace as it would be with all changes applied.
func (s *Set) ReadApplied(p Place) ([]byte, error) {
	switch c, changed := s.Find(p); {
	case !changed:
		return s.ReadHost(p)
	case c.New.Type == File:
		return readAll(s.OpenNew(c))
	}
	return nil, fs.ErrNotExist
}

func readAll(r io.ReadCloser, err error) ([]byte, error) {
	if err != nil {
		return nil, err
	}
	defer r.Close()
	data, err := io.ReadAll(io.LimitReader(r, gitdir.MaxIndexSize+1))
	if len(data) > gitdir.MaxIndexSize {
		return nil, errors.New("the file is too large")
	}
	return data, err
}

// RunVersionWins reports whether the workspace ends up with the run's version of a file, because that change
// is still held or has been applied.
func (s *Set) RunVersionWins(p Place) bool {
	if _, changed := s.Find(p); changed {
		return true
	}
	written, err := s.describeHeld(p)
	now, hostErr := s.view().entry(p)
	isDeleted := written.Type == Other && now.Type == ""
	return err == nil && hostErr == nil && written.Type != "" && (written == now || isDeleted)
}

// describeHeld is describe for a name in the set's own tree of new files.
func (s *Set) describeHeld(p Place) (Entry, error) {
	upper, err := openTree(s.Upper(p.Root))
	if err != nil {
		return Entry{}, err
	}
	defer upper.Close()
	e, _, err := describe(upper, p)
	return e, err
}
