package project

import (
	"fmt"

	"golang.org/x/sys/unix"
)

// identity distinguishes a directory from a later one at the same path; a sandbox can't replace its own
// workspace. It includes the birth time, because inode numbers are soon reused.
func identity(dir string) string {
	var stat unix.Statx_t
	_ = unix.Statx(unix.AT_FDCWD, dir, 0, unix.STATX_INO|unix.STATX_BTIME, &stat)
	return fmt.Sprintln(stat.Ino, stat.Btime.Sec, stat.Btime.Nsec)
}

// checkAccessList has nothing to check on Linux, where an ACL's grants show in the group's permission bits.
func checkAccessList(string) error { return nil }
