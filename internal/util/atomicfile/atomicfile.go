// Package atomicfile replaces a file so that a crash leaves the old content or the new.
package atomicfile

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/postern/postern/internal/util/platform"
)

const tempPrefix = ".new-"

// Write replaces the file at path with data. If the directory is missing, Write creates it, private to the
// user.
func Write(path string, data []byte, mode fs.FileMode) error {
	return WriteAfter(path, data, mode, func() error { return nil })
}

// WriteAfter is Write for one of two files that must change together. It calls first once data is on disk and
// only the rename is left. If first fails, path stays as it was.
func WriteAfter(path string, data []byte, mode fs.FileMode, first func() error) error {
	dir := filepath.Dir(path)
	if err := platform.MkdirPrivate(dir); err != nil {
		return err
	}
	f, err := os.CreateTemp(dir, tempPrefix+"*")
	if err != nil {
		return err
	}
	defer os.Remove(f.Name())
	// On Windows it is only as private as its directory until then.
	if err = platform.Chmod(f, mode); err == nil {
		_, err = f.Write(data)
	}
	if err := errors.Join(err, f.Sync(), f.Close()); err != nil {
		return err
	}
	if err := first(); err != nil {
		return err
	}
	return platform.Rename(f.Name(), path)
}

// WriteDurably is Write, but returns only when the new content would survive a power cut.
func WriteDurably(path string, data []byte, mode fs.FileMode) error {
	if err := MakeDir(filepath.Dir(path)); err != nil {
		return err
	}
	if err := Write(path, data, mode); err != nil {
		return err
	}
	return platform.SyncDir(filepath.Dir(path))
}

// RemoveDurably removes a file, and returns only when the removal would survive a power cut.
func RemoveDurably(path string) error {
	if err := os.Remove(path); err != nil {
		return err
	}
	return platform.SyncDir(filepath.Dir(path))
}

// MakeDir creates dir and its parents, private to the user, so that they survive a power cut.
func MakeDir(dir string) error {
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) || dir == filepath.Dir(dir) {
		return err
	}
	if err := MakeDir(filepath.Dir(dir)); err != nil {
		return err
	}
	if err := platform.MkdirPrivate(dir); err != nil {
		return err
	}
	return platform.SyncDir(filepath.Dir(dir))
}

// Sweep removes the temporary files that killed writers left in dir. No other process may be writing there.
func Sweep(dir string) {
	entries, _ := os.ReadDir(dir)
	for _, e := range entries {
		if strings.HasPrefix(e.Name(), tempPrefix) {
			os.Remove(filepath.Join(dir, e.Name()))
		}
	}
}
