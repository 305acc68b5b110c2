package atomicfile

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/postern/postern/internal/util/platform"
)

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
