package platform

import (
	"net"
	"syscall"
)

// A Peer is the process at the other end of a Unix socket.
type Peer struct {
	PID      int
	UID      int  // -1 on Windows, whose users have no numbers
	SameUser bool // as this process
}

// PeerOf asks the kernel for the peer of a Unix socket. known is false for any other connection, or if the
// kernel doesn't say.
func PeerOf(c net.Conn) (p Peer, known bool) {
	socket, ok := c.(syscall.Conn)
	if !ok || c.LocalAddr() == nil || c.LocalAddr().Network() != "unix" {
		return Peer{}, false
	}
	if raw, err := socket.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { p, known = peerOf(fd) })
	}
	return p, known
}
