package snapshot

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/postern/postern/internal/format/gitconfig"
	"github.com/postern/postern/internal/format/gitdir"
	"github.com/postern/postern/internal/util/platform"
)

// Each line in a file of the store is a record: a kind and its fields, separated by tabs. Strings are quoted
// as in Go, because git's names need not be UTF-8, which JSON requires. lastLine shows that the file is
// complete.
const lastLine = "end\n"

// save writes a file of records. It does not sync, which would take longer than all the rest of a run's
// start.
func (s Store) save(name string, records func(add func(kind string, fields ...any))) error {
	temp := s.path("new")
	f, err := os.OpenFile(temp, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	w := bufio.NewWriterSize(f, 64<<10)
	records(func(kind string, fields ...any) {
		line := append(w.AvailableBuffer(), kind...)
		for _, field := range fields {
			if text, ok := field.(string); ok {
				line = strconv.AppendQuote(append(line, '\t'), text)
			} else {
				line = fmt.Append(append(line, '\t'), field)
			}
		}
		_, _ = w.Write(append(line, '\n')) // Flush returns the error
	})
	_, _ = w.WriteString(lastLine)
	if err := errors.Join(w.Flush(), f.Close()); err != nil {
		return err
	}
	return os.Rename(temp, s.path(name))
}

func (s Store) load(name string, visit func(kind string, f *fields)) error {
	data, err := os.ReadFile(s.path(name))
	if err != nil {
		return err
	}
	text, whole := strings.CutSuffix(string(data), lastLine)
	var f fields
	for line := range strings.Lines(text) {
		f.rest = strings.TrimSuffix(line, "\n")
		visit(f.next(), &f)
	}
	if !whole || f.err != nil {
		return fmt.Errorf("%s is damaged", s.path(name))
	}
	return nil
}

// fields reads the fields of a record in their order, and remembers whether one was malformed.
type fields struct {
	rest string
	err  error
}

func (f *fields) next() (field string) {
	field, f.rest, _ = strings.Cut(f.rest, "\t")
	return field
}

func parse[T any](f *fields, convert func(string) (T, error)) T {
	value, err := convert(f.next())
	if err != nil {
		f.err = err
	}
	return value
}

func (f *fields) string() string { return parse(f, strconv.Unquote) }

func (f *fields) bool() bool { return parse(f, strconv.ParseBool) }

func (f *fields) int64() int64 {
	return parse(f, func(s string) (int64, error) { return strconv.ParseInt(s, 10, 64) })
}

func (f *fields) uint64() uint64 {
	return parse(f, func(s string) (uint64, error) { return strconv.ParseUint(s, 10, 64) })
}

func (s Store) saveSnapshot(name string, snap snapshot) error {
	return s.save(filepath.Join(snapshotsDir, name), func(add func(string, ...any)) {
		for _, r := range snap {
			add("repository", r.Dir)
			for name, value := range r.Refs {
				add("ref", name, value)
			}
			for _, e := range r.Stash {
				add("stash", e.ID, e.Author, e.Message)
			}
			for key, c := range r.Checkouts {
				add("checkout", key, c.Head, c.Pointer, c.HasIndex)
			}
			for _, c := range r.Config {
				add("setting", c.Section, c.Subsection, c.Name, c.Value)
			}
			for _, id := range r.Shallow {
				add("shallow", id)
			}
			for _, path := range r.Alternates {
				add("alternate", path)
			}
			for _, f := range r.Objects {
				add("object", f.Name, f.Inode, f.Size)
			}
		}
	})
}

func (s Store) loadSnapshot(name string) (snap snapshot, err error) {
	r, pool := newRepository(""), s.path(poolDir)
	err = s.load(filepath.Join(snapshotsDir, name), func(kind string, f *fields) {
		switch kind {
		case "repository":
			r = newRepository(f.string())
			snap = append(snap, r)
		case "ref":
			name := f.string()
			r.Refs[name] = f.string()
		case "stash":
			r.Stash = append(r.Stash, gitdir.StashEntry{ID: f.string(), Author: f.string(), Message: f.string()})
		case "checkout":
			key := f.string()
			r.Checkouts[key] = checkout{f.string(), f.string(), f.bool()}
		case "setting":
			r.Config = append(r.Config, gitconfig.Setting{Section: f.string(), Subsection: f.string(), Name: f.string(), Value: f.string()})
		case "shallow":
			r.Shallow = append(r.Shallow, f.string())
		case "alternate":
			r.Alternates = append(r.Alternates, f.string())
		case "object":
			file := objectFile{Name: f.string(), Inode: f.uint64(), Size: f.int64()}
			file.path = pool + "/" + file.poolName()
			r.Objects = append(r.Objects, file)
		}
	})
	return snap, err
}

func (s Store) saveLatest(l latest) error {
	return s.save(latestFile, func(add func(string, ...any)) {
		add("snapshot", l.Snapshot, l.GitDir, l.Racy, l.Skipped)
		for _, p := range l.Stamps {
			add("stamp", p.Path, p.Stamp.Inode, p.Stamp.Size, p.Stamp.Modified, p.Stamp.Changed)
		}
	})
}

func (s Store) loadLatest() (l latest, err error) {
	err = s.load(latestFile, func(kind string, f *fields) {
		if kind == "snapshot" {
			l.Snapshot, l.GitDir, l.Racy, l.Skipped = f.string(), f.string(), f.bool(), f.int64()
		} else {
			l.Stamps = append(l.Stamps, pathStamp{f.string(), platform.Stamp{Inode: f.uint64(), Size: f.int64(), Modified: f.int64(), Changed: f.int64()}})
		}
	})
	return l, err
}
