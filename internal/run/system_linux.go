package run

import (
	"os"
	"syscall"
)

var errNoSandbox error

// foreignOwner returns the owner of a directory if this is root, and otherwise 0.
func foreignOwner(dir string) uint32 {
	var stat syscall.Stat_t
	if os.Geteuid() == 0 && syscall.Stat(dir, &stat) == nil {
		return stat.Uid
	}
	return 0
}
