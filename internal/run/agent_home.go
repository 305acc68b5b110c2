package run

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/postern/postern/internal/util/fspath"
)

// maxSettings bounds a file that is read from the private home.
const maxSettings = 16 << 20

// A privateHome is the sandbox's $HOME, seen from outside before the run. The
// sandbox decides what is in it, so no link is followed out of it, and nothing
// but a regular file is read.
type privateHome struct {
	dir     string            // where it appears inside
	store   string            // where it is kept; empty if it is ephemeral
	granted []string          // here the host's own files appear instead
	fresh   map[string][]byte // what an ephemeral home starts with
}

func (s *session) privateHome() *privateHome {
	files := s.policy.Filesystem()
	h := &privateHome{dir: s.project.Home, granted: slices.Concat(files.Read, s.writable), fresh: map[string][]byte{}}
	if !files.EphemeralHome {
		h.store = s.project.HomeStore()
	}
	return h
}

// read returns nil for a file that doesn't exist.
func (h *privateHome) read(name string) ([]byte, error) {
	if h.store == "" {
		dir, err := realPath(h.dir)
		return h.fresh[filepath.Join(dir, name)], err
	}
	return readSettings(h.store, name)
}

// readSettings reads a file below a directory that the sandbox can write to.
func readSettings(dir, name string) ([]byte, error) {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	f, err := root.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer f.Close()
	if info, err := f.Stat(); err != nil || !info.Mode().IsRegular() || info.Size() > maxSettings {
		return nil, fmt.Errorf("%s is not a file of settings", name)
	}
	return io.ReadAll(io.LimitReader(f, maxSettings))
}

// write replaces a file in one step, since another run's agent may be reading it.
func (h *privateHome) write(name string, data []byte) error {
	if h.store == "" {
		return h.startWith(name, data)
	}
	root, err := os.OpenRoot(h.store)
	if err != nil {
		return err
	}
	defer root.Close()
	if err := root.MkdirAll(filepath.Dir(name), 0o700); err != nil {
		return err
	}
	temporary := name + "." + rand.Text()
	if err = root.WriteFile(temporary, data, 0o600); err == nil {
		err = root.Rename(temporary, name)
	}
	if err != nil {
		_ = root.Remove(temporary)
	}
	return err
}

// startWith has the sandbox make a file in an ephemeral home, unless that would cover the user's own.
func (h *privateHome) startWith(name string, data []byte) error {
	dir, err := realPath(h.dir)
	if err != nil {
		return err
	}
	if path := filepath.Join(dir, name); !fspath.WithinAny(path, h.granted) && !fspath.WithinAny(filepath.Join(h.dir, name), h.granted) {
		h.fresh[path] = data
	}
	return nil
}

// seed writes a file that doesn't exist. From then on it is the agent's.
func (h *privateHome) seed(name, text string) error {
	if data, err := h.read(name); err != nil || data != nil {
		return err
	}
	return h.write(name, []byte(text))
}

func (h *privateHome) remove(name string) error {
	root, err := os.OpenRoot(h.store)
	if err != nil {
		return err
	}
	defer root.Close()
	return root.Remove(name)
}
