package fspath

import (
	"errors"

	"golang.org/x/sys/unix"
)

// OpenBelow opens a path below an open directory. It follows no link, whatever a sandbox has put on the way.
func OpenBelow(dir int, path string, flags int) (int, error) {
	return unix.Openat2(dir, path, &unix.OpenHow{
		Flags: uint64(flags | unix.O_NOFOLLOW | unix.O_CLOEXEC), Resolve: unix.RESOLVE_NO_SYMLINKS | unix.RESOLVE_BENEATH,
	})
}

// IsGone reports whether an error of OpenBelow says that nothing has the path.
func IsGone(err error) bool {
	return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP) || errors.Is(err, unix.ENAMETOOLONG)
}
