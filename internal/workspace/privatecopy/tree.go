//go:build linux

package privatecopy

import (
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash"
	"io"
	"io/fs"
	"os"
	"path"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/util/fspath"
	"github.com/postern/postern/internal/workspace/changeset"
)

// A tree is a descriptor of a directory. Its methods follow no symbolic link, because a sandbox may have
// created it.
type tree int

func (t tree) open(name string, flags int) (*os.File, error) {
	fd, err := fspath.OpenBelow(int(t), name, flags)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: name, Err: err}
	}
	return os.NewFile(uintptr(fd), name), nil
}

// inParent calls do with the directory that has a name.
func (t tree) inParent(name string, do func(dir int, base string) error) error {
	dir, err := t.open(path.Dir(name), unix.O_PATH|unix.O_DIRECTORY)
	if err != nil {
		return err
	}
	defer dir.Close()
	return do(int(dir.Fd()), path.Base(name))
}

func (t tree) stat(name string) (stat unix.Stat_t, err error) {
	err = t.inParent(name, func(dir int, base string) error { return unix.Fstatat(dir, base, &stat, unix.AT_SYMLINK_NOFOLLOW) })
	return stat, err
}

// content returns a file's bytes or a link's target.
func (t tree) content(name string, kind changeset.Type) (io.ReadCloser, error) {
	if kind == changeset.File {
		return t.open(name, unix.O_RDONLY|unix.O_NONBLOCK) // a pipe may have taken its place
	}
	target, size := make([]byte, unix.PathMax), 0
	var err error
	if kind == changeset.Link {
		err = t.inParent(name, func(dir int, base string) (err error) {
			size, err = unix.Readlinkat(dir, base, target)
			return err
		})
	}
	return io.NopCloser(strings.NewReader(string(target[:max(size, 0)]))), err
}

// A state is what a name held when its inode, size and ctime were those in Stamp. Anything but a file or a
// link counts as nothing.
type state struct {
	changeset.Entry
	Stamp   string `json:"stamp,omitempty"`
	changed int64  // its ctime
}

// currentState returns a name's state, and reads the file only if it has changed since last. It subtracts the
// size from budget, and fails if the budget is too small.
func (t tree) currentState(name string, last state, budget *int64) (state, error) {
	stat, err := t.stat(name)
	if fspath.IsGone(err) {
		return state{}, nil
	} else if err != nil {
		return state{}, err
	}
	now := state{Stamp: fmt.Sprint(stat.Ino, stat.Size, stat.Ctim.Nano()), changed: stat.Ctim.Nano()}
	switch fileType := stat.Mode & unix.S_IFMT; {
	case now.Stamp == last.Stamp:
		last.changed = now.changed
		return last, nil
	case fileType == unix.S_IFREG:
		now.Type, now.Mode = changeset.File, fs.FileMode(stat.Mode).Perm()
	case fileType == unix.S_IFLNK:
		now.Type = changeset.Link
	default:
		return state{}, nil
	}
	if stat.Size > *budget {
		return state{}, ErrTooLarge
	}
	*budget -= stat.Size
	// Another write within the same tick of the file system's clock would leave the stamp as it is.
	const coarsestTick = 2 * time.Second
	if time.Since(time.Unix(stat.Ctim.Unix())) < coarsestTick {
		now.Stamp = ""
	}
	content, err := t.content(name, now.Type)
	if err != nil {
		return state{}, err
	}
	defer content.Close()
	sum := sha256.New()
	_, err = io.CopyN(sum, content, stat.Size)
	if errors.Is(err, io.EOF) {
		err = nil
	}
	now.Sum = fmt.Sprintf("%x", sum.Sum(nil))
	return now, err
}

func (t tree) mkdirAll(name string) error {
	if dir, err := t.open(name, unix.O_PATH|unix.O_DIRECTORY); err == nil || name == "." {
		return errors.Join(err, dir.Close())
	}
	if err := t.mkdirAll(path.Dir(name)); err != nil {
		return err
	}
	return t.inParent(name, func(dir int, base string) error { return os.NewSyscallError("mkdir", unix.Mkdirat(dir, base, 0o777)) })
}

func (t tree) remove(name string, flags int) error {
	return t.inParent(name, func(dir int, base string) error { return unix.Unlinkat(dir, base, flags) })
}

// ErrChanged says that a file is no longer what it was a moment ago.
var ErrChanged = errors.New("it has changed meanwhile")

// A verified reader fails at the end of its content unless that has the expected hash.
type verified struct {
	content io.Reader
	hash    hash.Hash
	sum     string
}

func verify(content io.Reader, e changeset.Entry) io.Reader {
	return verified{io.LimitReader(content, maxBytes), sha256.New(), e.Sum}
}

func (v verified) Read(buf []byte) (int, error) {
	n, err := v.content.Read(buf)
	if v.hash.Write(buf[:n]); errors.Is(err, io.EOF) && fmt.Sprintf("%x", v.hash.Sum(nil)) != v.sum {
		err = ErrChanged
	}
	return n, err
}

// put atomically replaces a name's content, if the name still holds was. The zero Entry removes it.
func (t tree) put(name string, was, e changeset.Entry, content io.Reader) error {
	check := func() error {
		if now, err := t.currentState(name, state{}, new(int64(maxBytes))); err != nil || now.Entry != was {
			return errors.Join(ErrChanged, err)
		}
		return nil
	}
	if e.Type == "" {
		if err := check(); err != nil {
			return err
		}
		return t.remove(name, 0)
	}
	if err := t.mkdirAll(path.Dir(name)); err != nil {
		return err
	}
	return t.inParent(name, func(dir int, base string) error {
		temp := TempName()
		defer unix.Unlinkat(dir, temp, 0) //nolint:errcheck // it is gone unless something failed
		if err := errors.Join(Create(dir, temp, e, content), check()); err != nil {
			return err
		}
		_ = unix.Unlinkat(dir, base, unix.AT_REMOVEDIR) // an empty directory may have the name
		return os.NewSyscallError("rename", unix.Renameat(dir, temp, dir, base))
	})
}

// HeldSuffix ends the names of postern's temporary and disarmed files. No program acts on such a name, and it
// is never copied.
const HeldSuffix = ".postern-held"

// TempName returns a random name that ends in HeldSuffix.
func TempName() string { return "." + strings.ToLower(rand.Text()[:8]) + HeldSuffix }

// Create makes a new file or link in an open directory.
func Create(dir int, name string, e changeset.Entry, content io.Reader) error {
	if e.Type == changeset.Link {
		target, err := io.ReadAll(content)
		return errors.Join(err, os.NewSyscallError("symlink", unix.Symlinkat(string(target), dir, name)))
	}
	fd, err := unix.Openat(dir, name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return os.NewSyscallError("open", err)
	}
	f := os.NewFile(uintptr(fd), name)
	_, err = io.Copy(f, content)
	return errors.Join(err, f.Chmod(e.Mode), f.Close())
}

// overwrite is put for a file that must keep its inode, because it is a mount point or the source of a mount.
func (t tree) overwrite(name string, was, e changeset.Entry, content io.Reader) error {
	if was.Type != changeset.File || e.Type != changeset.File {
		return fmt.Errorf("%s can't change its type", name)
	}
	data, err := io.ReadAll(content)
	if err != nil {
		return err
	}
	f, err := t.open(name, unix.O_RDWR|unix.O_NONBLOCK)
	if err != nil {
		return err
	}
	defer f.Close()
	before, err := io.ReadAll(io.LimitReader(f, maxBytes))
	if err != nil || (changeset.Version{Type: changeset.File, Data: before}).Entry().Sum != was.Sum {
		return errors.Join(ErrChanged, err)
	}
	// The shorter text is first padded with newlines. A full disk then fails before anything is overwritten,
	// and a reader never sees the end of the old text after the new.
	padding := []byte(strings.Repeat("\n", max(len(data)-len(before), len(before)-len(data))))
	size := len(data)
	if size > len(before) {
		if _, err := f.Write(padding); err != nil {
			return errors.Join(err, f.Truncate(int64(len(before))))
		}
	} else {
		data = append(data, padding...)
	}
	if _, err := f.WriteAt(data, 0); err != nil {
		return err
	}
	return errors.Join(f.Truncate(int64(size)), f.Chmod(e.Mode))
}
