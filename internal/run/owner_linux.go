package run

import (
	"os"
	"syscall"
)

// foreignOwner returns the owner of a directory if postern runs as root, and otherwise 0.
func foreignOwner(dir string) uint32 {
	var stat syscall.Stat_t
	if os.Geteuid() == 0 && syscall.Stat(dir, &stat) == nil {
		return stat.Uid
	}
	return 0
}
