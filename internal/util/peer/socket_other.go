//go:build !linux

package peer

import (
	"errors"
	"net"
)

// KnowsUsers says whether this system tells whose a TCP client is.
const KnowsUsers = false

func ownerOf(net.Conn) (uint32, error) {
	return 0, errors.New("this system does not tell whose a TCP client is")
}
