package proxy

import (
	"net"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/util/platform"
)

// hungUp reports whether the peer can no longer receive.
func hungUp(c net.Conn) bool { return pollConn(c, platform.Broken) }

// doneSending reports whether the peer has closed its sending side, even if unread data comes before that.
func doneSending(c net.Conn) bool { return pollConn(c, unix.POLLRDHUP) }
