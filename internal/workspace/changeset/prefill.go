package changeset

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"
)

// Inherit fills a new set with copies of the changes that another set still holds, in the form that an
// overlay expects.
func (s *Set) Inherit(from *Set) error {
	if !slices.Equal(s.Roots, from.Roots) {
		return fmt.Errorf("run %s had another git directory; apply or discard its changes", from.Run)
	}
	changes := from.StillPending(from.Changes)
	planned, modes := byPlace(changes), map[Place]fs.FileMode{}
	for _, c := range changes {
		if parent, ok := planned[c.Parent()]; ok && parent.New.Type != Dir {
			continue // it goes with its directory
		}
		for dir := c.Parent(); dir.Path != "."; dir = dir.Parent() {
			if _, known := modes[dir]; !known {
				modes[dir] = 0o755
				if info, err := s.hosts[c.Root].Lstat(string(dir.Path)); err == nil {
					modes[dir] = info.Mode()
				}
			}
		}
		if c.New.Type == Dir {
			modes[c.Place] = c.New.Mode
		}
		if err := s.copyFrom(from, c); err != nil {
			return err
		}
	}
	for _, dir := range slices.Backward(slices.SortedFunc(maps.Keys(modes), Place.compare)) {
		if err := os.Chmod(s.newPath(dir), modes[dir]); err != nil {
			return err
		}
	}
	s.Changes, s.inherits = changes, true
	return nil
}

func (s *Set) newPath(p Place) string { return filepath.Join(s.Upper(p.Root), string(p.Path)) }

func (s *Set) copyFrom(from *Set, c Change) error {
	source, path := from.newPath(c.Place), s.newPath(c.Place)
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	switch c.New.Type {
	case Dir:
		return os.Mkdir(path, 0o700)
	case Link:
		target, err := os.Readlink(source)
		if err != nil {
			return err
		}
		return os.Symlink(target, path)
	case File:
		in, err := os.Open(source)
		if err != nil {
			return err
		}
		defer in.Close()
		info, err := in.Stat()
		if err != nil {
			return err
		}
		// The copy keeps the file's time, or make would build it again.
		return errors.Join(writeNew(os.OpenFile, path, in, c.New.Mode), os.Chtimes(path, info.ModTime(), info.ModTime()))
	default:
		return makeWhiteout(path)
	}
}

// writeNew creates a file with openFile, which is os.OpenFile or that of an os.Root.
func writeNew(openFile func(string, int, fs.FileMode) (*os.File, error), path string, content io.Reader, mode fs.FileMode) error {
	out, err := openFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(out, content)
	return errors.Join(err, out.Chmod(mode), out.Close())
}

// Pin gives the run of a new set its own copy of a file, so that the run does not see later changes on the
// host. The copy becomes a change only if the run alters it. Pin does nothing if the run already begins with
// a change there.
func (s *Set) Pin(p Place, content io.Reader, modified time.Time) error {
	if _, err := os.Lstat(s.newPath(p)); !errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	var missing []Place
	for dir := p.Parent(); dir.Path != "."; dir = dir.Parent() {
		if info, err := os.Lstat(s.newPath(dir)); err != nil {
			missing = append(missing, dir)
		} else if !info.IsDir() {
			return nil
		}
	}
	mode := func(p Place, usual fs.FileMode) fs.FileMode {
		if info, err := s.hosts[p.Root].Lstat(string(p.Path)); err == nil && info.Mode().Type() == usual.Type() {
			return info.Mode()
		}
		return usual
	}
	var err error
	for _, dir := range slices.Backward(missing) {
		err = errors.Join(err, os.Mkdir(s.newPath(dir), 0o700), os.Chmod(s.newPath(dir), mode(dir, fs.ModeDir|0o755)|0o700))
	}
	if err := errors.Join(err, writeNew(os.OpenFile, s.newPath(p), content, mode(p, 0o644)), os.Chtimes(s.newPath(p), modified, modified)); err != nil {
		return err
	}
	for _, pinned := range append(missing, p) {
		e, err := s.describeHeld(pinned)
		if err != nil {
			return err
		}
		s.Changes = append(s.Changes, Change{Place: pinned, Old: e, New: e})
	}
	return nil
}
