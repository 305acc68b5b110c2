//go:build linux

package privatecopy

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/format/gitconfig"
	"github.com/postern/postern/internal/workspace/changeset"
)

const version = 1

// A record stores the base of each name in a copy: the version that both sides last had in common.
type record struct {
	V     int                      `json:"v"`
	Of    string                   `json:"of"` // for a person who looks into the store
	Files map[changeset.Path]*file `json:"files"`

	dir   *os.File // locked
	saved []byte
}

// A file is one name in a record.
type file struct {
	Base changeset.Entry `json:"base"`
	// Text is Base's content, where a merge may need it.
	Text []byte `json:"text,omitempty"`
	// Held is the sandbox's version that is in the rolling set.
	Held *changeset.Entry `json:"held,omitempty"`
	// Given are the git settings that the sandbox has added to the host's file.
	Given []gitconfig.Change `json:"given,omitempty"`
	Host  state              `json:"host"`
	Own   state              `json:"own"`
}

// errBusy says that another run has the copy, and has perhaps been suspended.
var errBusy = errors.New("another run is at its copy")

// lock locks the copy and returns its record, whose dir the caller must close. A damaged record reads as
// empty. Every difference is then a conflict, which loses neither side.
func (c *Copy) lock() (*record, error) {
	own := c.store.own
	if err := own.mkdirAll(c.id); err != nil && !errors.Is(err, unix.EEXIST) {
		return nil, err
	}
	dir, err := own.open(c.id, unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return nil, err
	}
	const lockTimeout = 2 * time.Second
	for began := time.Now(); unix.Flock(int(dir.Fd()), unix.LOCK_EX|unix.LOCK_NB) != nil; time.Sleep(time.Millisecond) {
		if time.Since(began) > lockTimeout {
			return nil, errors.Join(errBusy, dir.Close())
		}
	}
	r := &record{dir: dir}
	if f, err := own.open(c.id+"/record.json", unix.O_RDONLY); err == nil {
		r.saved, _ = io.ReadAll(f)
		f.Close()
	}
	if damaged := json.Unmarshal(r.saved, r); r.V > version {
		return nil, errors.Join(fmt.Errorf("its copy has format %d, which needs a newer postern", r.V), dir.Close())
	} else if damaged != nil || r.Files == nil {
		r.Files, r.saved = map[changeset.Path]*file{}, nil
	}
	r.V, r.Of = version, filepath.Join(c.store.Roots[c.Root], string(c.Path))
	return r, nil
}

func (r *record) file(name string) *file {
	if r.Files[changeset.Path(name)] == nil {
		r.Files[changeset.Path(name)] = &file{}
	}
	return r.Files[changeset.Path(name)]
}

func (r *record) save() error {
	for name, f := range r.Files {
		if f == nil || f.Base.Type == "" && f.Held == nil {
			delete(r.Files, name)
		}
	}
	text, err := json.Marshal(r)
	if err != nil || bytes.Equal(text, r.saved) {
		return err
	}
	const temp = "record.new"
	dir := int(r.dir.Fd())
	_ = unix.Unlinkat(dir, temp, 0)
	if err := Create(dir, temp, changeset.Entry{Type: changeset.File, Mode: 0o600}, bytes.NewReader(text)); err != nil {
		return err
	}
	return os.NewSyscallError("rename", unix.Renameat(dir, temp, dir, "record.json"))
}

// prepare creates what must exist for the copy to be mounted, except for the content of a File.
func (c *Copy) prepare() error {
	own := c.store.own
	switch c.Kind {
	case Directory:
		return own.mkdirAll(c.Source())
	case GitConfig:
		if _, err := own.stat(c.Source()); err == nil {
			return nil
		}
		target := path.Join(ConfigsInside, c.id, path.Base(string(c.Path)))
		return own.put(c.Source(), changeset.Entry{}, changeset.Entry{Type: changeset.Link}, bytes.NewBufferString(target))
	default:
		return nil
	}
}
