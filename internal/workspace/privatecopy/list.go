//go:build linux

package privatecopy

import (
	"errors"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/util/fspath"
	"github.com/postern/postern/internal/workspace/changeset"
)

// These are the limits on the size of one copy.
const maxFiles, maxBytes = 20_000, 256 << 20

// ErrTooLarge says that a file or directory can't have a copy.
var ErrTooLarge = errors.New("it has over 20,000 files or 256 MiB")

// names returns every name that the host has, that the copy has, or that the record lists.
func (p *pass) names() ([]string, error) {
	found := map[string]bool{}
	isNew := p.saved == nil
	if p.Kind == Directory {
		p.listHost(".", found, isNew)
	} else {
		found["."] = true
	}
	if isNew {
		var size int64
		for name := range found {
			stat, _ := p.host.stat(p.hostPath(name))
			size += stat.Size
		}
		if len(found) > maxFiles || size > maxBytes {
			return nil, ErrTooLarge
		}
	}
	p.listOwn(".", found)
	for name := range p.Files {
		found[string(name)] = true
	}
	return slices.DeleteFunc(slices.Sorted(maps.Keys(found)), func(name string) bool {
		return strings.HasSuffix(name, HeldSuffix) || fspath.WithinAny(name, p.Except)
	}), nil
}

// listHost adds the host's names to found. It also creates in the copy those directories that have no file to
// copy.
func (p *pass) listHost(dir string, found map[string]bool, isNew bool) {
	for _, e := range readDir(p.host, p.hostPath(dir), nil) {
		name := path.Join(dir, e.Name())
		switch {
		case !e.IsDir():
			found[name] = true
		case p.store.IsHidden(p.place(name)):
			_ = p.store.own.mkdirAll(p.ownPath(name))
		case p.store.IsBulky(p.place(name)):
			if !p.synced {
				p.excludeDir(name)
			}
		default:
			if isNew {
				_ = p.store.own.mkdirAll(p.ownPath(name))
			}
			p.listHost(name, found, isNew)
		}
	}
}

// excludeDir creates the mount point for a bulky directory. If an earlier run created that directory, its
// files are still in the copy. They are deleted once the host has them all and no other run uses them.
func (p *pass) excludeDir(dir string) {
	left := map[string]bool{}
	p.listOwn(dir, left)
	isSpare := p.mode == Hold
	for name := range left {
		own, err := p.store.own.currentState(p.ownPath(name), p.file(name).Own, &p.budget)
		isSpare = isSpare && err == nil && own.Entry == p.file(name).Base
	}
	if isSpare {
		maps.DeleteFunc(p.Files, func(name changeset.Path, _ *file) bool { return fspath.Within(string(name), dir) })
		// No sandbox is running, so a path that has no link now will have none.
		if _, err := p.store.own.stat(p.ownPath(dir)); err == nil {
			os.RemoveAll(filepath.Join(Dir(p.store.State), p.ownPath(dir)))
		}
	}
	if (isSpare || p.mode != Hold) && p.store.own.mkdirAll(p.ownPath(dir)) == nil {
		p.Except = append(p.Except, dir)
	}
}

func (p *pass) listOwn(dir string, found map[string]bool) {
	switch p.Kind {
	case File:
		if f, err := p.store.own.open(p.ownPath(dir), unix.O_PATH); err == nil {
			p.watch(f)
			f.Close()
		}
	case GitConfig:
		readDir(p.store.own, path.Dir(p.ownPath(dir)), p.watch)
	case Directory:
		for _, e := range readDir(p.store.own, p.ownPath(dir), p.watch) {
			if name := path.Join(dir, e.Name()); !e.IsDir() {
				found[name] = true
			} else if !slices.Contains(p.Except, name) {
				p.listOwn(name, found)
			}
		}
	}
}

func (p *pass) watch(f *os.File) {
	if p.Watch != nil {
		p.Watch(int(f.Fd()))
	}
}

// readDir returns nothing for a directory that can't be read. Its files are still in the record, so they are
// not mistaken for deleted.
func readDir(t tree, name string, opened func(*os.File)) []os.DirEntry {
	dir, err := t.open(name, unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return nil
	}
	defer dir.Close()
	if opened != nil {
		opened(dir)
	}
	entries, _ := dir.ReadDir(-1)
	return entries
}
