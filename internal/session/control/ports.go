package control

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"

	"github.com/postern/postern/internal/util/platform"
)

// A portMark is the start of the name of a file that is locked while a local port has some use.
type portMark string

const (
	reservedMark portMark = "port-"
	exposedMark  portMark = "exposed-"
)

func (d Dir) portFile(mark portMark, port uint16) string {
	return filepath.Join(string(d), string(mark)+strconv.Itoa(int(port)))
}

// Reserve marks a local port as one of postern's own control ports, which no run will dial for a sandbox.
// Call it before listening there. The mark ends with the process.
func (d Dir) Reserve(port uint16) (release func(), err error) { return d.mark(reservedMark, port) }

// Reserved reports whether a port is marked by Reserve. It is true if it can't tell.
func (d Dir) Reserved(port uint16) bool { return d.isMarked(reservedMark, port) }

// MarkExposed marks a local port as one that leads into a sandbox, so that no run sends a secret there.
// The mark ends with the process.
func (d Dir) MarkExposed(port uint16) (release func(), err error) { return d.mark(exposedMark, port) }

// Exposed reports whether a port is marked by MarkExposed. It is true if it can't tell.
func (d Dir) Exposed(port uint16) bool { return d.isMarked(exposedMark, port) }

func (d Dir) mark(mark portMark, port uint16) (release func(), err error) {
	if err := platform.MkdirPrivate(string(d)); err != nil {
		return nil, err
	}
	f, err := platform.OpenFile(d.portFile(mark, port), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	if err := platform.Lock(f); err != nil {
		f.Close()
		return nil, err
	}
	return func() { os.Remove(f.Name()); f.Close() }, nil
}

func (d Dir) isMarked(mark portMark, port uint16) bool {
	f, err := platform.OpenFile(d.portFile(mark, port), os.O_RDONLY, 0)
	if err != nil {
		return !errors.Is(err, fs.ErrNotExist)
	}
	defer f.Close()
	return platform.IsLocked(f)
}
