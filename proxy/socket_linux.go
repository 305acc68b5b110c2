package proxy

import (
	"net"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/util/platform"
)

// hungUp reports whether the peer can no longer receive.
func hungUp(c net.Conn) bool { return pollConn(c, platform.Broken) }

// doneSending reports whether the peer has closed its sending side, even if unread data comes before that.
func doneSending(c net.Conn) bool { return pollConn(c, unix.POLLRDHUP) }

// avoidPacing gives the connections that l accepts the simplest congestion control, which any user may choose. If the
// machine's default is BBR, that paces packets with timers even on the loopback, where nothing can be congested.
func avoidPacing(l syscall.Conn) {
	if raw, err := l.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { _ = unix.SetsockoptString(int(fd), unix.IPPROTO_TCP, unix.TCP_CONGESTION, "reno") })
	}
}
