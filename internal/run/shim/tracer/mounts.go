//go:build linux && (amd64 || arm64)

package tracer

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/run/shim"
	"github.com/postern/postern/internal/session/sandboxapi"
)

// enter is called as a system call begins. If that creates a mount point which seems deleted,
// enter changes it to truncate the existing file.
func (t *tracer) enter(c call) call {
	if c.number != unix.SYS_OPENAT || c.args[2]&unix.O_CREAT == 0 {
		return c
	}
	path := c.path(0)
	if t.deleted[path] == 0 {
		return c
	}
	delete(t.deleted, path)
	if info, err := os.Stat(path); err == nil {
		mode := info.Mode()&^0o111 | 0o200
		if c.args[3]&0o100 != 0 {
			mode |= mode & 0o444 >> 2 // Whoever may read it may execute it.
		}
		_ = os.Chmod(path, mode) // The content matters more, and git status shows a wrong mode.
	}
	setRegister(c.tid, c.flags, c.args[2]&^unix.O_EXCL|unix.O_TRUNC)
	c.rewritten = true
	return c
}

// exit gives a finished call the result that it would have had without mounts.
func (t *tracer) exit(c call, result int64) {
	var err error
	errno := unix.Errno(-result)
	isRename := c.number == unix.SYS_RENAMEAT || c.number == unix.SYS_RENAMEAT2 && c.args[4] == 0
	switch {
	case c.rewritten:
		setRegister(c.tid, c.flags, c.args[2]) // The caller may count on a system call to preserve it.
		return
	case c.number == unix.SYS_UNLINKAT && (errno == unix.EBUSY || errno == unix.ENOTEMPTY):
		if !t.pretendRemoved(c.tid, c.path(0)) {
			return
		}
	case isRename && (errno == unix.EXDEV || errno == unix.EBUSY):
		err = t.move(c.tid, c.path(0), c.path(2))
	case (c.number == unix.SYS_NEWFSTATAT || c.number == unix.SYS_STATX) && result == 0 && t.deleted[c.path(0)] != 0:
		err = unix.ENOENT // Otherwise git would refuse to create it again, as an untracked file is in the way.
	default:
		return
	}
	if err == nil {
		errno = 0
	} else if cause, ok := errors.AsType[unix.Errno](err); ok {
		errno = cause
	}
	setRegister(c.tid, resultRegister, -uint64(errno))
}

// pretendRemoved reports whether git may be told that path was removed, although a mount prevented it.
func (t *tracer) pretendRemoved(tid int, path string) bool {
	info, err := os.Lstat(path)
	switch {
	case err != nil || isReadOnly(path):
		return false
	case info.IsDir():
		return t.isEmpty(path)
	}
	t.deleted[path] = tid
	return true
}

// isReadOnly reports whether path is on a read-only mount, as the files that the policy protects or hides are.
func isReadOnly(path string) bool {
	var fs unix.Statfs_t
	return unix.Statfs(path, &fs) == nil && fs.Flags&unix.ST_RDONLY != 0
}

// isEmpty reports whether dir holds nothing but deleted files and empty directories.
func (t *tracer) isEmpty(dir string) bool {
	f, err := os.Open(dir)
	if err != nil {
		return false
	}
	defer f.Close()
	for {
		entries, err := f.ReadDir(1)
		if err != nil {
			return errors.Is(err, io.EOF)
		}
		if path := filepath.Join(dir, entries[0].Name()); t.deleted[path] == 0 && (!entries[0].IsDir() || !t.isEmpty(path)) {
			return false
		}
	}
}

// removeDeleted asks postern run to really remove what an exiting thread has deleted. By now git
// has written the index and HEAD, which postern run checks before it agrees.
func (t *tracer) removeDeleted(tid int) {
	for path, deleter := range t.deleted {
		if deleter != tid {
			continue
		}
		delete(t.deleted, path)
		if err := sandboxapi.Socket(os.Getenv("POSTERN_SOCKET")).Remove(path); err != nil {
			warn(tid, "%s was not removed: %v", path, err)
			continue
		}
		// Like git, this removes the parents that are now empty, but not the directory that git was started in.
		cwd, _ := unix.Getwd()
		for dir := filepath.Dir(path); dir != cwd && unix.Rmdir(dir) == nil; {
			dir = filepath.Dir(dir)
		}
	}
}

// init takes over the process that shim.uncover starts. Its arguments are the directories
// below which the mounts are to be removed.
func init() {
	if len(os.Args) == 0 || os.Args[0] != shim.UncoverName {
		return
	}
	for _, dir := range os.Args[1:] {
		if dir, err := filepath.Abs(dir); err == nil {
			if dir, err = filepath.EvalSymlinks(dir); err == nil {
				if err := sandboxapi.Socket(os.Getenv("POSTERN_SOCKET")).Uncover(dir); err != nil {
					fmt.Fprintf(os.Stderr, "postern: %v\n", err)
				}
			}
		}
	}
	os.Exit(0)
}
