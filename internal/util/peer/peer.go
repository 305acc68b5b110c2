// Package peer identifies the user at the other end of a local connection, and keeps other users off a
// loopback port.
package peer

import (
	"net"

	"github.com/postern/postern/internal/util/platform"
)

// An Addr is a client's address, with whatever else is known of its socket.
type Addr struct {
	net.Addr
	To  net.Addr // To is the address that a TCP client connected to.
	PID int      // PID is the process id of a Unix socket's client, in this process's PID namespace.
}

// Of describes the client of an accepted connection.
func Of(c net.Conn) Addr {
	client, _ := platform.PeerOf(c)
	return Addr{Addr: c.RemoteAddr(), To: c.LocalAddr(), PID: client.PID}
}
