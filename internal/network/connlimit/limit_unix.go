//go:build unix

package connlimit

import "syscall"

func descriptorLimit() uintptr {
	var limit syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) != nil {
		return ^uintptr(0)
	}
	return uintptr(limit.Cur)
}
