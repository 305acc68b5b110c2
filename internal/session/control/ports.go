package control

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"

	"github.com/postern/postern/internal/util/platform"
)

func (d Dir) portFile(port uint16) string {
	return filepath.Join(string(d), "port-"+strconv.Itoa(int(port)))
}

// Reserve marks a local port as one of postern's own control ports, which no run will dial for a sandbox.
// Call it before listening there. The mark ends with the process.
func (d Dir) Reserve(port uint16) (release func(), err error) {
	if err := platform.MkdirPrivate(string(d)); err != nil {
		return nil, err
	}
	f, err := platform.OpenFile(d.portFile(port), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	if err := platform.Lock(f); err != nil {
		f.Close()
		return nil, err
	}
	return func() { os.Remove(f.Name()); f.Close() }, nil
}

// Reserved reports whether a port is marked by Reserve. It is true if it can't tell.
func (d Dir) Reserved(port uint16) bool {
	f, err := platform.OpenFile(d.portFile(port), os.O_RDONLY, 0)
	if err != nil {
		return !errors.Is(err, fs.ErrNotExist)
	}
	defer f.Close()
	return platform.IsLocked(f)
}
