package proxy

import (
	"context"
	"io"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/postern/postern/internal/network/clientconn"
	"github.com/postern/postern/internal/network/netconn"
)

// smallUpload is HTTP/2's initial window, so a client sends this much without waiting for the server.
const smallUpload = 64 << 10

// An upload wraps a request's body, which the transport reads on a goroutine of its own, even after the reply
// has ended.
type upload struct {
	io.ReadCloser
	count              atomic.Int64
	ended, interrupted atomic.Bool
	grace              time.Duration // how long to wait for the rest of it once the server wants no more

	reading   sync.Mutex // only one goroutine at a time may wait on an HTTP/2 body
	discarded bool

	mu      sync.Mutex
	client  *http.ResponseController // nil once the handler has returned
	unwatch func() bool
}

// begin makes u the body of r.
func (u *upload) begin(r *request) {
	u.ReadCloser, u.client = r.in.Body, http.NewResponseController(r.w)
	if r.body != nil {
		u.ReadCloser = r.body
	}
	_ = u.client.EnableFullDuplex()
	// Ending a stream before its upload has arrived resets it, and older versions of curl then drop the
	// reply. An upload of unknown length gets no grace, because it may be waiting for the reply to end, as in
	// gRPC.
	if r.in.ProtoMajor == 2 && r.in.ContentLength > 0 && r.in.ContentLength <= smallUpload {
		u.grace = clientconn.Lingering
	}
}

func (u *upload) Read(p []byte) (int, error) {
	u.reading.Lock()
	defer u.reading.Unlock()
	if u.discarded {
		return 0, http.ErrBodyReadAfterClose
	}
	n, err := u.ReadCloser.Read(p)
	u.count.Add(int64(n))
	u.ended.Store(err != nil)
	return n, err
}

// discardRest takes the upload away from the transport, and reads it until it ends or timeout has passed.
func (u *upload) discardRest(timeout time.Duration) {
	if timeout == 0 || u.ended.Load() || u.client.SetReadDeadline(time.Now().Add(timeout)) != nil {
		return
	}
	u.reading.Lock()
	defer u.reading.Unlock()
	u.discarded = true
	_, _ = io.Copy(io.Discard, u.ReadCloser)
}

// interruptOnClose interrupts the upload when upstream is closed. The transport reports a dead connection
// only after its Read of the body returns, and the client may have nothing to send.
func (u *upload) interruptOnClose(upstream net.Conn) {
	watched, ok := netconn.Socket(upstream).(*upstreamConn)
	if !ok {
		return
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.unwatch != nil {
		u.unwatch()
	}
	u.unwatch = context.AfterFunc(watched.open, func() {
		u.mu.Lock()
		defer u.mu.Unlock()
		if u.client != nil && !u.ended.Load() {
			u.interrupted.Store(true)
			_ = u.client.SetReadDeadline(time.Now().Add(u.grace))
		}
	})
}

func (u *upload) release() {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.client = nil; u.unwatch != nil {
		u.unwatch()
	}
}
