package atomicfile

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/postern/postern/internal/util/platform"
)

// WriteDurably is Write, and returns once a power cut would leave the new content.
func WriteDurably(path string, data []byte, mode fs.FileMode) error {
	if err := MakeDir(filepath.Dir(path)); err != nil {
		return err
	}
	if err := Write(path, data, mode); err != nil {
		return err
	}
	return platform.SyncDir(filepath.Dir(path))
}

// RemoveDurably returns once a power cut would not bring the file back.
func RemoveDurably(path string) error {
	if err := os.Remove(path); err != nil {
		return err
	}
	return platform.SyncDir(filepath.Dir(path))
}

// MakeDir makes dir and its parents, durably and for their owner alone.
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

// Sweep removes what killed writers left in dir. Nobody may be writing there.
func Sweep(dir string) {
	entries, _ := os.ReadDir(dir)
	for _, e := range entries {
		if strings.HasPrefix(e.Name(), tempPrefix) {
			os.Remove(filepath.Join(dir, e.Name()))
		}
	}
}
