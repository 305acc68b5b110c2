// Package netconn has the socket handling that postern's servers share: accepting
// connections, copying between two of them, and keeping a set of ports open.
package netconn

import (
	"errors"
	"net"
	"slices"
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

// Ports holds the listeners of a set of ports that changes with the policy. K is a
// port number, or a value that includes one.
type Ports[K comparable] map[K][]net.Listener

// Update closes the ports that are no longer wanted, and then calls open for each
// wanted port that p lacks, in order. If open returns nil, the next Update tries
// that port again.
func (p Ports[K]) Update(wanted []K, open func(K) []net.Listener) {
	for port, listeners := range p {
		if !slices.Contains(wanted, port) {
			for _, l := range listeners {
				l.Close()
			}
			delete(p, port)
		}
	}
	for _, port := range wanted {
		if p[port] == nil {
			p[port] = open(port)
		}
	}
}
