package gateway

import (
	"net"
	"syscall"
)

func isListening(l net.Listener) bool {
	listening := 0
	if socket, ok := l.(syscall.Conn); ok {
		if raw, err := socket.SyscallConn(); err == nil {
			_ = raw.Control(func(fd uintptr) {
				listening, _ = syscall.GetsockoptInt(int(fd), syscall.SOL_SOCKET, syscall.SO_ACCEPTCONN)
			})
		}
	}
	return listening != 0
}
