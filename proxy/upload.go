package proxy

import (
	"context"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/postern/postern/internal/network/clientconn"
)

// smallUpload is HTTP/2's first window, so a client sends this much without waiting.
const smallUpload = 64 << 10

// An upload is a request's body, which the transport reads at its own pace.
type upload struct {
	io.ReadCloser
	count              atomic.Int64
	ended, interrupted atomic.Bool
	grace              time.Duration // how long its rest is awaited when nobody wants it

	reading sync.Mutex // an HTTP/2 body wakes only one reader
	dropped bool

	mu      sync.Mutex
	client  *http.ResponseController // nil once the handler has returned
	unwatch func() bool
}

// begin makes u the upload of r, read from body.
func (u *upload) begin(w http.ResponseWriter, r *http.Request, body io.ReadCloser) {
	u.ReadCloser, u.client = body, http.NewResponseController(w)
	_ = u.client.EnableFullDuplex()
	// Ending a stream before its upload resets it, and older curls then drop the answer.
	// An upload of no stated length may be waiting for that end, as in gRPC.
	if r.ProtoMajor == 2 && r.ContentLength > 0 && r.ContentLength <= smallUpload {
		u.grace = clientconn.Lingering
	}
}

func (u *upload) Read(p []byte) (int, error) {
	u.reading.Lock()
	defer u.reading.Unlock()
	if u.dropped {
		return 0, http.ErrBodyReadAfterClose
	}
	n, err := u.ReadCloser.Read(p)
	u.count.Add(int64(n))
	u.ended.Store(err != nil)
	return n, err
}

// dropRest takes the upload from the transport and reads it to its end, for at most patience.
func (u *upload) dropRest(patience time.Duration) {
	if patience == 0 || u.ended.Load() || u.client.SetReadDeadline(time.Now().Add(patience)) != nil {
		return
	}
	u.reading.Lock()
	defer u.reading.Unlock()
	u.dropped = true
	_, _ = io.Copy(io.Discard, u.ReadCloser)
}

// endWith interrupts the upload when upstream closes. The transport reports a
// dead connection only after its Read returns, and the client may be idle.
func (u *upload) endWith(upstream net.Conn) {
	if secure, ok := upstream.(*tls.Conn); ok {
		upstream = secure.NetConn()
	}
	watched, ok := upstream.(*upstreamConn)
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
