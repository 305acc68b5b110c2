package upstream

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"sync/atomic"
)

// streamWindow is how far an HTTP/2 server may get ahead of a slow client. It caps
// the memory that a reply takes, and also its speed, at this much for each round trip.
const streamWindow = 2 << 20

// An http2Conn is a connection that requests share.
type http2Conn struct {
	client *http.ClientConn
	raw    Socket
	// waiting counts the requests that have taken it and have no answer yet. ClientConn.Reserve is not used,
	// because reservations beyond a limit that the server announces later would wait for each other for ever.
	waiting atomic.Int64
}

// newHTTP2Conn returns a connection that has been taken for one request.
func newHTTP2Conn(ctx context.Context, o origin, w *wire, s stream) (conn, error) {
	w.unchecked = true
	w.Coalesce()
	t := &http.Transport{
		DialContext:           func(context.Context, string, string) (net.Conn, error) { return s, nil },
		Protocols:             new(http.Protocols),
		HTTP2:                 &http.HTTP2Config{MaxReceiveBufferPerStream: streamWindow},
		DisableCompression:    true,
		IdleConnTimeout:       idleTimeout,
		ExpectContinueTimeout: continueTimeout,
	}
	t.Protocols.SetUnencryptedHTTP2(true) // s has done any TLS
	client, err := t.NewClientConn(context.WithoutCancel(ctx), "http", o.address)
	if err != nil {
		w.Close()
		return nil, err
	}
	c := &http2Conn{client: client, raw: w.socket}
	c.waiting.Store(1)
	return c, nil
}

func (c *http2Conn) socket() Socket { return c.raw }
func (c *http2Conn) isClosed() bool { return c.client.Err() != nil }

// take reports whether c has room for one more request. The caller must hold the Pool's mutex.
func (c *http2Conn) take() bool {
	if int64(c.client.Available()) <= c.waiting.Load() {
		return false
	}
	c.waiting.Add(1)
	return true
}

func (c *http2Conn) closeIfIdle() (closed bool) {
	if closed = c.waiting.Load() == 0 && c.client.InFlight() == 0; closed {
		c.raw.Close()
	}
	return closed
}

func (c *http2Conn) roundTrip(r *http.Request) (*http.Response, error) {
	defer c.waiting.Add(-1)
	resp, err := c.client.RoundTrip(r)
	if err != nil {
		return nil, markUnanswered(err)
	}
	if body, ok := r.Body.(*replayReader); ok && wantsRest(r, resp) && !body.surelySent() {
		if resp.ContentLength == 0 {
			body.await(stallTimeout)
		} else {
			resp.Body = &patientBody{resp.Body, &body.progress, resp.ContentLength}
		}
	}
	return resp, nil
}

// A patientBody holds the end of a reply back until the upload has finished.
type patientBody struct {
	io.ReadCloser
	upload *progress // nil once it has been waited for
	left   int64     // negative if the length is not known
}

func (b *patientBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if b.left -= int64(n); b.upload != nil && (b.left == 0 || errors.Is(err, io.EOF)) {
		b.upload.await(stallTimeout)
		b.upload = nil
	}
	return n, err
}
