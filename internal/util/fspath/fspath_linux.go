package fspath

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// OpenBelow opens a path below an open directory. It follows no symbolic link, so a sandbox can't redirect
// it.
func OpenBelow(dir int, path string, flags int) (int, error) {
	return unix.Openat2(dir, path, &unix.OpenHow{
		Flags: uint64(flags | unix.O_NOFOLLOW | unix.O_CLOEXEC), Resolve: unix.RESOLVE_NO_SYMLINKS | unix.RESOLVE_BENEATH,
	})
}

// IsGone reports whether an error from OpenBelow means that there is no such file.
func IsGone(err error) bool {
	return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP) || errors.Is(err, unix.ENAMETOOLONG)
}

func openNoLinks(path string) (*os.File, error) {
	fd, err := unix.Openat2(unix.AT_FDCWD, path, &unix.OpenHow{
		Flags: unix.O_RDONLY | unix.O_NONBLOCK | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS,
	})
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), path), nil
}

// resolveDirect resolves a clean path that has no symbolic link, as most paths are, in a single look-up.
// The kernel stops at the first link or missing name, so a missing name has no link before it.
func resolveDirect(path string) (route Route, ok bool) {
	if !filepath.IsAbs(path) || filepath.Clean(path) != path {
		return Route{}, false
	}
	fd, err := unix.Openat2(unix.AT_FDCWD, path, &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS})
	if err != nil {
		return Route{Real: path}, errors.Is(err, unix.ENOENT)
	}
	defer unix.Close(fd)
	var stat unix.Stat_t
	err = unix.Fstat(fd, &stat)
	return Route{Real: path, Exists: true, IsDir: stat.Mode&unix.S_IFMT == unix.S_IFDIR}, err == nil
}

func spelled(path string, _ fs.FileInfo) string { return path }
