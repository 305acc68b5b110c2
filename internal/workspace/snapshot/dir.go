package snapshot

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"syscall"
)

var (
	errIrregular = errors.New("it is a link, or not the kind of file that git keeps there")
	errTooLarge  = errors.New("it is too large")
)

// A dir is an open directory that a sandbox can write to. Its methods take slash-separated names and follow
// no symbolic link. An os.Root alone would follow a link that stays inside it, as from refs to hooks.
type dir struct{ root *os.Root }

// openDir opens an absolute path. With create, it makes the directories that are missing.
func openDir(name string, create bool) (dir, error) {
	resolved, err := filepath.EvalSymlinks(name)
	if create && errors.Is(err, fs.ErrNotExist) {
		parent, err := openDir(filepath.Dir(name), true)
		if err != nil {
			return dir{}, err
		}
		defer parent.close()
		return parent.sub(filepath.Base(name), true)
	} else if err != nil {
		return dir{}, err
	}
	info, err := os.Lstat(name)
	if err != nil {
		return dir{}, err
	} else if resolved != name || !info.IsDir() {
		return dir{}, &fs.PathError{Op: "open", Path: name, Err: errIrregular}
	}
	// With the dot, a pipe that has just taken the directory's place is refused and not waited for.
	root, err := os.OpenRoot(name + "/.")
	if err != nil {
		return dir{}, err
	}
	return checkOpened(root, info)
}

// checkOpened makes sure that root is the directory that Lstat saw.
func checkOpened(root *os.Root, seen fs.FileInfo) (dir, error) {
	if opened, err := root.Stat("."); err != nil || !os.SameFile(seen, opened) {
		root.Close()
		return dir{}, dir{root}.failure(".", errIrregular)
	}
	return dir{root}, nil
}

func (d dir) close() { d.root.Close() }

func (d dir) path(name string) string { return filepath.Join(d.root.Name(), name) }

// failure returns err with the full path of name.
func (d dir) failure(name string, err error) error {
	if e, ok := errors.AsType[*fs.PathError](err); ok {
		err = e.Err
	}
	return &fs.PathError{Op: "open", Path: d.path(name), Err: err}
}

// sub opens a directory below d. With create, it makes the directories that are missing.
func (d dir) sub(name string, create bool) (dir, error) {
	first, rest, deeper := strings.Cut(name, "/")
	if create {
		if err := d.root.Mkdir(first, 0o777); err != nil && !errors.Is(err, fs.ErrExist) {
			return dir{}, d.failure(first, err)
		}
	}
	info, err := d.root.Lstat(first)
	if err != nil {
		return dir{}, d.failure(first, err)
	} else if !info.IsDir() {
		return dir{}, d.failure(first, errIrregular)
	}
	root, err := d.root.OpenRoot(first + "/.")
	if err != nil {
		return dir{}, d.failure(first, err)
	}
	next, err := checkOpened(root, info)
	if err != nil || !deeper {
		return next, err
	}
	defer next.close()
	return next.sub(rest, create)
}

// open opens a regular file for reading.
func (d dir) open(name string) (*os.File, fs.FileInfo, error) {
	if parent, base := path.Split(name); parent != "" {
		sub, err := d.sub(path.Clean(parent), false)
		if err != nil {
			return nil, nil, err
		}
		defer sub.close()
		return sub.open(base)
	}
	seen, err := d.root.Lstat(name)
	if err != nil {
		return nil, nil, d.failure(name, err)
	} else if !seen.Mode().IsRegular() {
		return nil, nil, d.failure(name, errIrregular)
	}
	f, err := d.root.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
	if err != nil {
		return nil, nil, d.failure(name, err)
	}
	info, err := f.Stat()
	if err != nil || !os.SameFile(seen, info) || !info.Mode().IsRegular() {
		f.Close()
		return nil, nil, d.failure(name, errIrregular)
	}
	return f, info, nil
}

// read returns a regular file of at most limit bytes.
func (d dir) read(name string, limit int64) ([]byte, error) {
	f, info, err := d.open(name)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	if info.Size() > limit {
		return nil, d.failure(name, errTooLarge)
	}
	data := make([]byte, info.Size())
	_, err = io.ReadFull(f, data)
	return data, err
}

// isAbsent reports whether an error means that a file is missing or is of a kind that git can't use.
func isAbsent(err error) bool { return errors.Is(err, fs.ErrNotExist) || errors.Is(err, errIrregular) }

// write replaces a file as git does, by writing NAME.lock and renaming it. It calls content while it holds
// that lock.
func (d dir) write(name string, mode fs.FileMode, content func() (io.Reader, error)) error {
	parent, err := d.sub(path.Dir(name), true)
	if err != nil {
		return err
	}
	defer parent.close()
	base := path.Base(name)
	lock := base + ".lock"
	f, err := parent.root.OpenFile(lock, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return parent.failure(lock, err)
	}
	r, err := content()
	if err == nil {
		_, err = io.Copy(f, r)
	}
	if err = errors.Join(err, f.Close()); err == nil {
		// git leaves an empty directory behind when it deletes a ref below this name.
		if info, err := parent.root.Lstat(base); err == nil && info.IsDir() {
			_ = parent.root.Remove(base)
		}
		err = parent.root.Rename(lock, base)
	}
	if err != nil {
		_ = parent.root.Remove(lock)
	}
	return err
}

func (d dir) writeFile(name string, data []byte) error {
	return d.write(name, 0o666, func() (io.Reader, error) { return bytes.NewReader(data), nil })
}
