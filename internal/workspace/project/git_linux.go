package project

import (
	"fmt"

	"golang.org/x/sys/unix"
)

// identity tells a directory from one that is later made at its path, which a
// sandbox can't do to its workspace. Inode numbers alone are soon used again.
func identity(dir string) string {
	var stat unix.Statx_t
	_ = unix.Statx(unix.AT_FDCWD, dir, 0, unix.STATX_INO|unix.STATX_BTIME, &stat)
	return fmt.Sprintln(stat.Ino, stat.Btime.Sec, stat.Btime.Nsec)
}
