package upstream

import (
	"net"
	"os"
	"runtime"
	"sync"
)

// A batch holds what goes out in one system call.
type batch [128 << 10]byte

var batches = sync.Pool{New: func() any { return new(batch) }}

// A stream is what HTTP is spoken over: a wire, or the TLS on top of one.
type stream interface {
	net.Conn
	CloseWrite() error
}

// A writeMode says how a wire writes.
type writeMode int

const (
	direct writeMode = iota
	// batched writes go out on another goroutine, so that those that follow closely share a system call.
	batched
	// unchecked writes are batched, and their failure is left for the reader to find. So it first gets what the
	// server has sent, such as a GOAWAY that says which requests can be sent again.
	unchecked
)

// A wire lies between a socket and TLS.
type wire struct {
	Socket
	shut bool // while it is set, reading returns only what TLS has already buffered

	mu       sync.Mutex
	changed  sync.Cond
	mode     writeMode
	pending  *batch // nil unless held > 0
	held     int
	flushing bool
	err      error
}

func newWire(s Socket) *wire {
	w := &wire{Socket: s}
	w.changed.L = &w.mu
	return w
}

func (w *wire) Read(p []byte) (int, error) {
	if w.shut {
		return 0, os.ErrDeadlineExceeded // crypto/tls treats any other error as fatal
	}
	return w.Socket.Read(p)
}

// setMode waits until all that was written has gone out, and returns the first error of that.
func (w *wire) setMode(mode writeMode) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	for w.flushing {
		w.changed.Wait()
	}
	w.mode = mode
	return w.err
}

func (w *wire) Write(p []byte) (n int, err error) {
	w.mu.Lock()
	if w.mode == direct {
		w.mu.Unlock()
		return w.Socket.Write(p)
	}
	defer w.mu.Unlock()
	for n < len(p) && w.err == nil {
		if w.held == len(batch{}) {
			w.changed.Wait()
			continue
		}
		if w.pending == nil {
			w.pending = batches.Get().(*batch)
		}
		copied := copy(w.pending[w.held:], p[n:])
		n, w.held = n+copied, w.held+copied
		if !w.flushing {
			w.flushing = true
			go w.flush(w.mode == unchecked)
		}
	}
	if w.mode == unchecked {
		return len(p), nil
	}
	return n, w.err
}

// flush writes until nothing is pending. If others share the connection, it first lets those that are ready add theirs.
func (w *wire) flush(shared bool) {
	if shared {
		runtime.Gosched()
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	for w.pending != nil {
		b, n, err := w.pending, w.held, w.err
		w.pending, w.held = nil, 0
		w.changed.Broadcast()
		if w.mu.Unlock(); err == nil {
			_, err = w.Socket.Write(b[:n])
		}
		batches.Put(b)
		w.mu.Lock()
		w.err = err
	}
	w.flushing = false
	w.changed.Broadcast()
}
