package changeset

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"
	"time"
)

// Pin gives a new set's run its own copy of a file, so that the run does not see what the host
// does to it later. The copy is a change only if the run alters it. Pin leaves a place alone
// if the run begins with a change there.
func (s *Set) Pin(p Place, content io.Reader, modified time.Time) error {
	if _, err := os.Lstat(s.newPath(p)); !errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	var missing []Place
	for dir := p.up(); dir.Path != "."; dir = dir.up() {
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
	if err := errors.Join(err, writeNew(s.newPath(p), content, mode(p, 0o644)), os.Chtimes(s.newPath(p), modified, modified)); err != nil {
		return err
	}
	upper, err := os.OpenRoot(s.Upper(p.Root))
	if err != nil {
		return err
	}
	defer upper.Close()
	for _, pinned := range append(missing, p) {
		e, _, err := describe(upper, pinned)
		if err != nil {
			return err
		}
		s.Changes = append(s.Changes, Change{Place: pinned, Old: e, New: e})
	}
	return nil
}
