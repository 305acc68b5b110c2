//go:build unix

package platform

import (
	"syscall"

	"golang.org/x/sys/unix"
)

// Errors of sockets. On Windows the syscall package has these names too, but no call returns them.
const (
	EADDRINUSE    = syscall.EADDRINUSE
	EADDRNOTAVAIL = syscall.EADDRNOTAVAIL
	EAFNOSUPPORT  = syscall.EAFNOSUPPORT
	ECONNREFUSED  = syscall.ECONNREFUSED
	ECONNRESET    = syscall.ECONNRESET
	EHOSTUNREACH  = syscall.EHOSTUNREACH
	EMFILE        = syscall.EMFILE
	ENETUNREACH   = syscall.ENETUNREACH
	ENOBUFS       = syscall.ENOBUFS
	EPIPE         = syscall.EPIPE
	ETIMEDOUT     = syscall.ETIMEDOUT
)

// These are the events that Poll can ask about.
const (
	Readable = unix.POLLIN
	Broken   = unix.POLLHUP | unix.POLLERR
)

// Poll reports whether one of the events holds for the socket now. Broken counts even if it is not asked for.
func Poll(fd uintptr, events int16) bool {
	n, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: events}}, 0)
	return n > 0
}
