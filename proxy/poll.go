package proxy

import (
	"syscall"

	"github.com/postern/postern/internal/util/platform"
)

// readable holds if bytes, an end or a connection have arrived.
const readable = platform.Readable

// poll reports whether one of the events holds for a socket now.
func poll(c syscall.Conn, events int16) (holds bool) {
	if raw, err := c.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { holds = platform.Poll(fd, events) })
	}
	return holds
}
