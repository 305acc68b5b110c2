package proxy

import (
	"net"
	"net/netip"
	"syscall"
	"time"

	"github.com/postern/postern/internal/network/netconn"
	"github.com/postern/postern/internal/util/platform"
)

// longAgo is a deadline that has passed. Setting it interrupts a call that is blocked.
var longAgo = time.Unix(1, 0)

type halfCloser interface{ CloseWrite() error }

// remoteAddress returns nil if c is not a TCP connection.
func remoteAddress(c net.Conn) *netip.AddrPort {
	if tcp, ok := c.RemoteAddr().(*net.TCPAddr); ok {
		return new(tcp.AddrPort())
	}
	return nil
}

// poll reports, without blocking, whether one of the poll(2) events is pending on a socket.
func poll(c syscall.Conn, events int16) (pending bool) {
	if raw, err := c.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { pending = platform.Poll(fd, events) })
	}
	return pending
}

// pollConn is poll for the socket under c. It reports false if there is none.
func pollConn(c net.Conn, events int16) bool {
	socket, ok := netconn.Socket(c).(syscall.Conn)
	return ok && poll(socket, events)
}

// readable reports whether data, or the end of the stream, is waiting to be read.
func readable(c net.Conn) bool { return pollConn(c, platform.Readable) }
