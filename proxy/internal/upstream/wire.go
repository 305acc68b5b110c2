package upstream

import (
	"net"
	"os"

	"github.com/postern/postern/proxy/internal/cork"
)

// A stream is what HTTP is spoken over: a wire, or the TLS on top of one.
type stream interface {
	net.Conn
	CloseWrite() error
}

// A wire lies between a socket and TLS.
type wire struct {
	cork.Conn
	socket Socket
	shut   bool // while it is set, reading returns only what TLS has already buffered
	// unchecked leaves the failure of a write for the reader to find. So that first gets what the server has sent,
	// such as a GOAWAY that says which requests can be sent again.
	unchecked bool
}

func newWire(s Socket) *wire { return &wire{Conn: cork.Conn{Conn: s}, socket: s} }

func (w *wire) Read(p []byte) (int, error) {
	if w.shut {
		return 0, os.ErrDeadlineExceeded // crypto/tls treats any other error as fatal
	}
	return w.socket.Read(p)
}

func (w *wire) Write(p []byte) (int, error) {
	n, err := w.Conn.Write(p)
	if w.unchecked {
		return len(p), nil
	}
	return n, err
}

func (w *wire) Close() error      { return w.socket.Close() }
func (w *wire) CloseWrite() error { return w.socket.CloseWrite() }
