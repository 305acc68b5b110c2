package netconn

import (
	"crypto/tls"
	"errors"
	"io"
	"net"
	"sync/atomic"
	"time"
)

// flushTimeout is how long buffered data may take to reach one side after the other has failed.
const flushTimeout = 5 * time.Second

// Copy is io.Copy without splice(2), which would hold a pipe open for each idle direction.
func Copy(dst io.Writer, src io.Reader) (int64, error) {
	return io.Copy(struct{ io.Writer }{dst}, struct{ io.Reader }{src})
}

// A Pump coordinates the two directions of a copy between two connections, so that
// a half-close arrives as a half-close and a failure as a reset. The caller copies
// each direction in any way it likes, calls Done after each, and then calls Close.
// The zero value is ready to use.
type Pump struct{ failed atomic.Bool }

// Done tells dst that the copy from src has ended with err. After a clean end the
// other direction goes on. After an error it delivers what dst has already sent,
// and then ends too.
func (p *Pump) Done(dst, src net.Conn, err error) {
	half, canHalfClose := dst.(interface{ CloseWrite() error })
	switch {
	case !canHalfClose:
		dst.Close()
	case err != nil:
		// The error does not say which side failed, so both are made to finish.
		if !errors.Is(err, net.ErrClosed) {
			p.failed.Store(true)
		}
		if socket, ok := Socket(dst).(interface{ CloseRead() error }); ok {
			_ = socket.CloseRead()
		}
		_ = src.SetWriteDeadline(time.Now().Add(flushTimeout))
	case !p.failed.Load():
		_ = half.CloseWrite()
	}
}

// Close closes both connections, with a reset if either direction failed.
func (p *Pump) Close(a, b net.Conn) {
	if p.failed.Load() {
		Reset(a)
		Reset(b)
	}
	a.Close()
	b.Close()
}

// Reset closes c with a TCP reset, so that its peer sees an error and not a clean end.
func Reset(c net.Conn) {
	c = Socket(c)
	if tcp, ok := c.(interface{ SetLinger(int) error }); ok {
		_ = tcp.SetLinger(0)
	}
	c.Close()
}

// Socket returns the connection underneath c if c is a TLS connection, and otherwise c.
func Socket(c net.Conn) net.Conn {
	if secure, ok := c.(*tls.Conn); ok {
		return secure.NetConn()
	}
	return c
}
