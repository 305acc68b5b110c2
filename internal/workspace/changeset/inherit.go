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
)

// Inherit fills a new set with copies of what another still holds, in the form that an overlay reads.
func (s *Set) Inherit(from *Set) error {
	if !slices.Equal(s.Roots, from.Roots) {
		return fmt.Errorf("run %s had another git directory; apply or discard its changes", from.Run)
	}
	changes, err := from.Pending(nil)
	if err != nil {
		return err
	}
	planned, modes := byPlace(changes), map[Place]fs.FileMode{}
	for _, c := range changes {
		if parent, ok := planned[c.up()]; ok && parent.New.Type != Dir {
			continue // it goes with its directory
		}
		for dir := c.up(); dir.Path != "."; dir = dir.up() {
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
		// With its time, or make would build it again.
		return errors.Join(writeNew(path, in, c.New.Mode), os.Chtimes(path, info.ModTime(), info.ModTime()))
	default:
		return makeWhiteout(path)
	}
}

func writeNew(path string, content io.Reader, mode fs.FileMode) error {
	out, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(out, content)
	return errors.Join(err, out.Chmod(mode), out.Close())
}
