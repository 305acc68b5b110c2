//go:build !linux

package peer

import (
	"errors"
	"net"
)

// KnowsUsers is true on systems that can tell which user owns a local TCP connection.
const KnowsUsers = false

func ownerOf(net.Conn) (uint32, error) {
	return 0, errors.New("this system does not tell whose a TCP client is")
}
