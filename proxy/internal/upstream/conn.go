package upstream

import (
	"bufio"
	"context"
	"errors"
	"io"
	"math"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"os"
	"sync/atomic"
)

const (
	// maxHeader is the size limit for a reply's header and all the 1xx replies before it, as in
	// http.Transport.
	maxHeader = 10 << 20
	// maxRecord is the size of the largest TLS record.
	maxRecord = 16<<10 + 2<<10
)

// A Socket is a connection that can tell, without blocking, whether data has arrived. The Transport's dialer
// must return one.
type Socket interface {
	net.Conn
	// Quiet reports whether there is nothing to read, not even the end of the stream.
	Quiet() bool
	// Buffered returns how many bytes can be read without a system call.
	Buffered() int
}

// An unansweredError means that not one byte of a reply has arrived, so the request can be retried.
type unansweredError struct{ error }

func (e unansweredError) Unwrap() error { return e.error }

type conn struct {
	raw   net.Conn
	gate  *gate
	limit io.LimitedReader
	in    *bufio.Reader
	out   *bufio.Writer
}

// A gate lies under TLS. While it is shut, reading returns only what TLS has already buffered.
type gate struct {
	net.Conn
	shut bool
}

func (g *gate) Read(p []byte) (int, error) {
	if g.shut {
		return 0, os.ErrDeadlineExceeded // crypto/tls treats any other error as fatal
	}
	return g.Conn.Read(p)
}

func newConn(g *gate, plain net.Conn) *conn {
	c := &conn{raw: g.Conn, gate: g, limit: io.LimitedReader{R: plain}, out: bufio.NewWriter(plain)}
	c.in = bufio.NewReader(&c.limit)
	return c
}

// quiet reports whether c can be reused: the server has neither closed it nor sent anything unasked.
func (c *conn) quiet() bool {
	c.gate.shut = true
	_, err := c.in.Peek(1)
	c.gate.shut = false
	socket, ok := c.raw.(Socket)
	return ok && errors.Is(err, os.ErrDeadlineExceeded) && socket.Quiet()
}

// roundTrip sends r. When the whole reply has been read, it calls keep if c can be reused, and otherwise
// closes c.
func (c *conn) roundTrip(r *http.Request, keep func()) (*http.Response, error) {
	trace := httptrace.ContextClientTrace(r.Context())
	if trace != nil && trace.GotConn != nil {
		trace.GotConn(httptrace.GotConnInfo{Conn: c.raw})
	}
	b := &body{conn: c, ctx: r.Context(), unwatch: context.AfterFunc(r.Context(), func() { c.raw.Close() })}
	resp, err := c.send(r, trace)
	if err != nil {
		b.Close()
		return nil, b.cause(err)
	}
	if !resp.Close && !r.Close {
		b.keep = keep
	}
	if b.reader = resp.Body; resp.Body == http.NoBody {
		b.end(true)
	} else {
		resp.Body = b
	}
	return resp, nil
}

func (c *conn) send(r *http.Request, trace *httptrace.ClientTrace) (*http.Response, error) {
	// A request that has been revoked must not go out.
	if err := r.Context().Err(); err != nil {
		return nil, err
	}
	if err := r.Write(c.out); err != nil {
		return nil, err
	}
	c.limit.N = maxHeader
	err := c.out.Flush()
	if err == nil {
		_, err = c.in.Peek(1)
	}
	if err != nil {
		return nil, unansweredError{err}
	}
	for {
		resp, err := http.ReadResponse(c.in, r)
		switch {
		case err != nil:
			return nil, err
		case resp.StatusCode >= http.StatusOK:
			c.limit.N = math.MaxInt64
			return resp, nil
		case resp.StatusCode == http.StatusSwitchingProtocols, resp.StatusCode < http.StatusContinue:
			return nil, errors.New("the reply has a status that nothing asked for")
		case trace != nil && trace.Got1xxResponse != nil:
			if err := trace.Got1xxResponse(resp.StatusCode, textproto.MIMEHeader(resp.Header)); err != nil {
				return nil, err
			}
		}
	}
}

// A body releases its connection when it ends. Close may be called during a Read.
type body struct {
	*conn
	ctx     context.Context
	reader  io.Reader
	unwatch func() bool
	keep    func() // nil if the connection can't be used again
	ended   atomic.Bool
	err     error
}

// Read returns all that has arrived, whereas TLS returns one record at a time.
func (b *body) Read(p []byte) (n int, err error) {
	if b.err != nil {
		return 0, b.err
	}
	socket, _ := b.raw.(Socket)
	for more := true; more; more = err == nil && n < len(p) && socket != nil && socket.Buffered() > 2*maxRecord {
		var got int
		got, err = b.reader.Read(p[n:])
		n += got
	}
	if err != nil {
		whole := errors.Is(err, io.EOF)
		if b.end(whole); !whole {
			err = b.cause(err)
		}
	}
	b.err = err
	return n, err
}

// cause returns the context's error in place of err if the request was cancelled.
func (b *body) cause(err error) error {
	if b.ctx.Err() != nil {
		return b.ctx.Err()
	}
	return err
}

func (b *body) end(whole bool) {
	switch {
	case b.ended.Swap(true):
	case b.unwatch() && whole && b.keep != nil:
		b.keep()
	default:
		b.raw.Close()
	}
}

func (b *body) Close() error {
	b.end(false)
	return nil
}
