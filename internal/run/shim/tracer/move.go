//go:build linux && (amd64 || arm64)

package tracer

import (
	"cmp"
	"crypto/rand"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// move renames by copying, as mv does. It leaves the source alone until the copy is complete and in place.
func (t *tracer) move(tid int, from, to string) error {
	if from == "" || to == "" || strings.HasPrefix(to, from+"/") {
		return unix.EINVAL
	}
	temp := filepath.Join(filepath.Dir(to), ".postern-"+rand.Text())
	defer os.RemoveAll(temp)
	if err := copyTree(from, temp); err != nil {
		return err
	}
	err := unix.Rename(temp, to)
	if info, _ := os.Lstat(temp); errors.Is(err, unix.EBUSY) && info != nil && info.Mode().IsRegular() {
		err = copyTree(temp, to) // A mount point can only be rewritten.
	}
	if err != nil {
		return err
	}
	delete(t.deleted, to)
	if err := t.removeTree(tid, from); err != nil {
		warn(tid, "%s was copied to %s, but not all of it was removed: %v", from, to, err)
	}
	return nil
}

// copyTree copies a file, link or directory with its modes and times.
func copyTree(from, to string) error {
	var stat unix.Stat_t
	err := unix.Lstat(from, &stat)
	if err != nil {
		return err
	}
	kind := stat.Mode & unix.S_IFMT
	switch {
	case kind == unix.S_IFLNK:
		var target string
		if target, err = os.Readlink(from); err == nil {
			err = os.Symlink(target, to)
		}
	case isReadOnly(from):
		return unix.EROFS // It could not be removed afterwards.
	case kind == unix.S_IFDIR:
		err = copyDir(from, to)
	case kind == unix.S_IFREG:
		err = copyFile(from, to)
	default:
		err = unix.Mknod(to, stat.Mode, int(stat.Rdev))
	}
	if err == nil && kind != unix.S_IFLNK {
		err = unix.Chmod(to, stat.Mode&^unix.S_IFMT)
	}
	if err != nil {
		return err
	}
	return unix.UtimesNanoAt(unix.AT_FDCWD, to, []unix.Timespec{stat.Atim, stat.Mtim}, unix.AT_SYMLINK_NOFOLLOW)
}

func copyDir(from, to string) error {
	entries, err := os.ReadDir(from)
	if err := cmp.Or(err, os.Mkdir(to, 0o700)); err != nil {
		return err
	}
	for _, entry := range entries {
		if err := copyTree(filepath.Join(from, entry.Name()), filepath.Join(to, entry.Name())); err != nil {
			return err
		}
	}
	return nil
}

func copyFile(from, to string) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer source.Close()
	target, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(target, source)
	return cmp.Or(err, target.Close())
}

// removeTree is like os.RemoveAll, but treats a mount point as if git had removed it.
func (t *tracer) removeTree(tid int, path string) error {
	if info, err := os.Lstat(path); err == nil && info.IsDir() {
		entries, _ := os.ReadDir(path) // If this fails, so does Remove.
		for _, entry := range entries {
			if err := t.removeTree(tid, filepath.Join(path, entry.Name())); err != nil {
				return err
			}
		}
	}
	err := os.Remove(path)
	if (errors.Is(err, unix.EBUSY) || errors.Is(err, unix.ENOTEMPTY)) && t.pretendRemoved(tid, path) {
		return nil
	}
	return err
}
