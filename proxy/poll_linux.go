package proxy

import (
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/util/platform"
)

// hungUp reports whether the peer can no longer receive.
func hungUp(c syscall.Conn) bool { return poll(c, platform.Broken) }

// doneSending reports whether the peer's end has arrived, even behind bytes that are unread.
func doneSending(c syscall.Conn) bool { return poll(c, unix.POLLRDHUP) }
