// Package peer tells who is at the other end of a local connection, and keeps other users from a loopback port.
package peer

import (
	"net"

	"github.com/postern/postern/internal/util/platform"
)

// An Addr is a client's address, with whatever else is known of its socket.
type Addr struct {
	net.Addr
	To  net.Addr // where a TCP client has connected
	PID int      // of a Unix socket's client, as this process numbers it
}

// Of describes the client of an accepted connection.
func Of(c net.Conn) Addr {
	client, _ := platform.PeerOf(c)
	return Addr{Addr: c.RemoteAddr(), To: c.LocalAddr(), PID: client.PID}
}
