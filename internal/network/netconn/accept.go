// Package netconn has the socket handling that postern's servers share: accepting
// connections, copying between two of them, and keeping a set of ports open.
package netconn

import (
	"errors"
	"net"
	"syscall"
	"time"
)

const acceptBackoff = 50 * time.Millisecond

// Accept returns the next connection on l. When the system call fails, as it does
// while the process is out of file descriptors, Accept passes the error to warn
// (which may be nil), waits a moment and tries again. So an error from Accept
// means that l is closed, is no longer listening, or has passed its deadline.
func Accept(l net.Listener, warn func(error)) (net.Conn, error) {
	for {
		conn, err := l.Accept()
		if errno, ok := errors.AsType[syscall.Errno](err); !ok || errno == syscall.EINVAL {
			return conn, err
		}
		if warn != nil {
			warn(err)
		}
		time.Sleep(acceptBackoff)
	}
}
