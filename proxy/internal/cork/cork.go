// Package cork gathers several writes to a connection into one system call, as TCP_CORK would.
//
// By itself, crypto/tls makes a call for every record, and HTTP/2 for nearly every frame.
package cork

import (
	"net"
	"runtime"
	"sync"
	"sync/atomic"
	"time"
)

// Size is the most that a Conn holds back.
const Size = 128 << 10

var buffers = sync.Pool{New: func() any { return new([Size]byte) }}

// A Conn passes writes straight on, except during Gather and after Coalesce. It has a buffer only while it
// holds bytes back.
type Conn struct {
	net.Conn
	coalescing, hasDeadline atomic.Bool

	mu     sync.Mutex
	buffer *[Size]byte // nil unless the connection is corked
	held   int
	err    error // of the first write that failed
}

// Gather calls write, and sends all that it writes to c in as few system calls as it can.
func (c *Conn) Gather(write func() error) error {
	c.mu.Lock()
	c.cork()
	c.mu.Unlock()
	err := write()
	if flushErr := c.uncork(); err == nil {
		err = flushErr
	}
	return err
}

// Coalesce makes each later write wait until the goroutines that are ready to run have had their turn, so that
// the streams of an HTTP/2 connection share system calls. An idle program sends at once. Write does not wait for
// the sending, so its error comes from a later Write.
func (c *Conn) Coalesce() { c.coalescing.Store(true) }

func (c *Conn) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	direct := len(p) > Size || c.hasDeadline.Load()
	if direct || c.held+len(p) > Size {
		c.flush()
	}
	if c.err != nil {
		return 0, c.err
	}
	if !direct && c.buffer == nil && c.coalescing.Load() {
		c.cork()
		go func() {
			runtime.Gosched()
			_ = c.uncork()
		}()
	}
	if direct || c.buffer == nil {
		return c.Conn.Write(p)
	}
	c.held += copy(c.buffer[c.held:], p)
	return len(p), nil
}

// SetWriteDeadline also makes each Write send at once, for as long as there is a deadline. crypto/tls sets one for
// the alert with which it closes a connection, so nothing is left behind then.
func (c *Conn) SetWriteDeadline(t time.Time) error {
	c.hasDeadline.Store(!t.IsZero())
	return c.Conn.SetWriteDeadline(t)
}

func (c *Conn) cork() {
	if c.buffer == nil {
		c.buffer = buffers.Get().(*[Size]byte)
	}
}

func (c *Conn) uncork() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.flush(); c.buffer != nil {
		buffers.Put(c.buffer)
		c.buffer = nil
	}
	return c.err
}

func (c *Conn) flush() {
	if c.held > 0 {
		_, c.err = c.Conn.Write(c.buffer[:c.held])
		c.held = 0
	}
}
