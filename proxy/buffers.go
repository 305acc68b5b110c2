package proxy

import (
	"bufio"
	"net"
	"slices"
	"sync"
)

// A batch holds what a long reply moves in one system call. By itself, crypto/tls makes a call for every 16 KiB.
type batch [128 << 10]byte

// A reply is copied through a small buffer, or through a large one if it is known to
// be long. A large one leaves room in a batch for what TLS adds.
const smallBufferSize, largeBufferSize = 32 << 10, len(batch{}) - 8<<10

var (
	batches   = sync.Pool{New: func() any { return new(batch) }}
	smallPool = sync.Pool{New: func() any { return new([smallBufferSize]byte) }}
)

func takeBatch() *batch { return batches.Get().(*batch) }

// smallBuffers and largeBuffers implement httputil.BufferPool.
type (
	smallBuffers struct{}
	largeBuffers struct{}
)

func (smallBuffers) Get() []byte  { return smallPool.Get().(*[smallBufferSize]byte)[:] }
func (smallBuffers) Put(b []byte) { smallPool.Put((*[smallBufferSize]byte)(b)) }
func (largeBuffers) Get() []byte  { return takeBatch()[:largeBufferSize] }
func (largeBuffers) Put(b []byte) { batches.Put((*batch)(b[:cap(b)])) }

// buffered returns a copy of what r has read ahead.
func buffered(r *bufio.Reader) []byte {
	b, _ := r.Peek(r.Buffered())
	return slices.Clone(b)
}

// A corkedConn lies under a client's TLS, and can gather several TLS records into one write, as TCP_CORK would.
type corkedConn struct {
	net.Conn

	mu    sync.Mutex
	batch *batch // nil except during gather
	held  int
}

// gather calls write, and sends all that it writes to c in as few system calls as it can.
func (c *corkedConn) gather(write func() error) error {
	c.mu.Lock()
	c.batch = takeBatch()
	c.mu.Unlock()
	err := write()
	c.mu.Lock()
	defer c.mu.Unlock()
	if flushErr := c.flush(); err == nil {
		err = flushErr
	}
	batches.Put(c.batch)
	c.batch = nil
	return err
}

func (c *corkedConn) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.held+len(p) > len(batch{}) {
		if err := c.flush(); err != nil {
			return 0, err
		}
	}
	if c.batch == nil || len(p) > len(batch{}) {
		return c.Conn.Write(p)
	}
	c.held += copy(c.batch[c.held:], p)
	return len(p), nil
}

func (c *corkedConn) flush() (err error) {
	if c.held > 0 {
		_, err = c.Conn.Write(c.batch[:c.held])
	}
	c.held = 0
	return err
}
