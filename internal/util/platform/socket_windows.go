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

// getPeerPID is SIO_AF_UNIX_GETPEERPID of afunix.h.
const getPeerPID = windows.IOC_OUT | windows.IOC_VENDOR | 256

func peerOf(fd uintptr) (Peer, bool) {
	var pid, size uint32
	if windows.WSAIoctl(windows.Handle(fd), getPeerPID, nil, 0, (*byte)(unsafe.Pointer(&pid)), 4, &size, nil, 0) != nil || pid == 0 {
		return Peer{}, false
	}
	return Peer{int(pid), -1, runsAsThisUser(pid)}, true
}

func runsAsThisUser(pid uint32) bool {
	process, err := windows.OpenProcess(windows.PROCESS_QUERY_LIMITED_INFORMATION, false, pid)
	if err != nil {
		return false
	}
	defer windows.CloseHandle(process)
	var token windows.Token
	if windows.OpenProcessToken(process, windows.TOKEN_QUERY, &token) != nil {
		return false
	}
	defer token.Close()
	theirs, err := token.GetTokenUser()
	if err != nil {
		return false
	}
	ours, err := windows.GetCurrentProcessToken().GetTokenUser()
	return err == nil && ours.User.Sid.Equals(theirs.User.Sid)
}
