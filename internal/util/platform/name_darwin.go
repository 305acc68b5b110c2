package platform

import (
	"os"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// PathOf returns the path of an open file, or "".
func PathOf(f *os.File) string {
	var path [unix.PathMax]byte
	if _, _, errno := syscall.Syscall(syscall.SYS_FCNTL, f.Fd(), syscall.F_GETPATH, uintptr(unsafe.Pointer(&path))); errno != 0 {
		return ""
	}
	return unix.ByteSliceToString(path[:])
}
