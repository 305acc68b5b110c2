package proxy

import (
	"bufio"
	"slices"
	"sync"

	"github.com/postern/postern/proxy/internal/cork"
)

// A batch holds what a long reply moves in one system call. By itself, crypto/tls makes a call for every 16 KiB.
type batch [cork.Size]byte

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
