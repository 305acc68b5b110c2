package proxy

import (
	"net"
	"net/netip"
)

// bulkRead is the smallest read that suggests that more data is waiting.
const bulkRead = 4 << 10

// An upstreamConn is a connection to a server. While data arrives fast, it
// reads a whole batch at a time to save system calls.
type upstreamConn struct {
	net.Conn
	address     *netip.AddrPort // nil unless it is a TCP connection
	addressText string
	release     func() // gives its place in the quota back

	// Only the goroutine that reads uses these.
	busy  bool
	batch *batch // nil unless ahead has bytes
	ahead []byte
}

func (c *upstreamConn) Read(p []byte) (int, error) {
	// A batch is taken only when data is waiting, so that an idle connection holds none.
	if c.batch == nil && c.busy && !c.Quiet() {
		b := takeBatch()
		n, err := c.Conn.Read(b[:])
		if n == 0 {
			batches.Put(b)
			return 0, err
		}
		c.batch, c.ahead = b, b[:n]
	}
	if c.batch == nil {
		n, err := c.Conn.Read(p)
		c.busy = n == len(p) && n >= bulkRead
		return n, err
	}
	n := copy(p, c.ahead)
	if c.ahead = c.ahead[n:]; len(c.ahead) == 0 {
		batches.Put(c.batch)
		c.batch, c.ahead = nil, nil
	}
	return n, nil
}

// Buffered and Quiet implement upstream.Socket.

func (c *upstreamConn) Buffered() int { return len(c.ahead) }
func (c *upstreamConn) Quiet() bool   { return len(c.ahead) == 0 && !readable(c.Conn) }

func (c *upstreamConn) Close() error {
	c.release()
	return c.Conn.Close()
}

// CloseWrite passes on the half-close of an upgraded connection.
func (c *upstreamConn) CloseWrite() error {
	if half, ok := c.Conn.(halfCloser); ok {
		return half.CloseWrite()
	}
	return c.Close()
}
