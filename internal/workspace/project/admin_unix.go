//go:build unix

package project

import (
	"fmt"
	"os"
	"syscall"
)

// adminPolicy is fixed: no variable or flag moves it.
const adminPolicy = "/etc/postern/policy.hcl"

func checkStep(path string) error {
	var s syscall.Stat_t
	if err := syscall.Lstat(path, &s); err != nil {
		return &os.PathError{Op: "lstat", Path: path, Err: err}
	}
	others := uint32(0o022)
	switch kind := s.Mode & syscall.S_IFMT; {
	case kind == syscall.S_IFLNK:
		others = 0
	case kind == syscall.S_IFDIR && s.Mode&syscall.S_ISVTX != 0:
		others = 0o002 // as in /nix/store, the group can't replace what is root's
	}
	const unmapped = 65534
	switch {
	case s.Uid == unmapped:
		return fmt.Errorf("%s belongs to nobody, not to root\n  root's files look so in a user namespace: start postern outside it, or as root: chown -h root %[1]s", path)
	case s.Uid != 0:
		return fmt.Errorf("%s belongs to user %d, not to root\n  to mend it, as root: chown -h root %[1]s", path, s.Uid)
	case uint32(s.Mode)&others != 0: //nolint:unconvert // it has 16 bits on macOS
		return fmt.Errorf("others than root can write to %s\n  to mend it, keep the file elsewhere, or as root: chmod go-w %[1]s", path)
	}
	return checkAccessList(path)
}
