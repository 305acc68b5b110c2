package platform

import (
	"unsafe"

	"golang.org/x/sys/windows"
)

// Errors of sockets. The syscall package has these names too, but no call returns them.
const (
	EADDRINUSE    = windows.WSAEADDRINUSE
	EADDRNOTAVAIL = windows.WSAEADDRNOTAVAIL
	EAFNOSUPPORT  = windows.WSAEAFNOSUPPORT
	ECONNREFUSED  = windows.WSAECONNREFUSED
	ECONNRESET    = windows.WSAECONNRESET
	EHOSTUNREACH  = windows.WSAEHOSTUNREACH
	EMFILE        = windows.WSAEMFILE
	ENETUNREACH   = windows.WSAENETUNREACH
	ENOBUFS       = windows.WSAENOBUFS
	EPIPE         = windows.WSAECONNABORTED
	ETIMEDOUT     = windows.WSAETIMEDOUT
)

// These are the events that Poll can ask about.
const (
	Readable = 0x100 // POLLRDNORM
	Broken   = 0x3   // POLLERR and POLLHUP
)

var wsaPoll = windows.NewLazySystemDLL("ws2_32.dll").NewProc("WSAPoll")

// Poll reports whether one of the events holds for the socket now. Broken counts even if it is not asked for.
func Poll(fd uintptr, events int16) bool {
	// WSAPoll refuses to be asked for what it always reports.
	asked := struct {
		fd            uintptr
		events, found int16
	}{fd: fd, events: events &^ Broken}
	n, _, _ := wsaPoll.Call(uintptr(unsafe.Pointer(&asked)), 1, 0)
	return int32(n) > 0
}
