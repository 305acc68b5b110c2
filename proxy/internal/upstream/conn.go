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
	// maxHeader bounds a reply's header and all the interim ones before it, as http.Transport does.
	maxHeader = 10 << 20
	// maxRecord is the most that TLS sends at once.
	maxRecord = 16<<10 + 2<<10
)

// A Socket is a connection that can tell what has arrived. The Transport's dialer must return one.
type Socket interface {
	net.Conn
	// Quiet reports whether nothing has arrived, an end included.
	Quiet() bool
	// Buffered is how much can be read with no wait.
	Buffered() int
}

// An unansweredError says that no byte of a reply came.
type unansweredError struct{ error }

func (e unansweredError) Unwrap() error { return e.error }

type conn struct {
	raw   net.Conn
	gate  *gate
	limit io.LimitedReader
	in    *bufio.Reader
	out   *bufio.Writer
	swept bool
}

// A gate lies under TLS. While it is shut, a read gets only what TLS has already taken in.
type gate struct {
	net.Conn
	shut bool
}

func (g *gate) Read(p []byte) (int, error) {
	if g.shut {
		return 0, os.ErrDeadlineExceeded // the one kind of error that TLS goes on after
	}
	return g.Conn.Read(p)
}

func newConn(g *gate, plain net.Conn) *conn {
	c := &conn{raw: g.Conn, gate: g, limit: io.LimitedReader{R: plain}, out: bufio.NewWriter(plain)}
	c.in = bufio.NewReader(&c.limit)
	return c
}

func hostOf(address string) string {
	host, _, _ := net.SplitHostPort(address)
	return host
}

// quiet is false if the server has closed the connection, or has said something unasked.
func (c *conn) quiet() bool {
	c.gate.shut = true
	_, err := c.in.Peek(1)
	c.gate.shut = false
	socket, ok := c.raw.(Socket)
	return ok && errors.Is(err, os.ErrDeadlineExceeded) && socket.Quiet()
}

// exchange calls keep once the reply has been read whole, if another request may follow. Else it closes c.
func (c *conn) exchange(r *http.Request, keep func()) (*http.Response, error) {
	trace := httptrace.ContextClientTrace(r.Context())
	if trace != nil && trace.GotConn != nil {
		trace.GotConn(httptrace.GotConnInfo{Conn: c.raw})
	}
	b := &body{conn: c, ctx: r.Context(), unwatch: context.AfterFunc(r.Context(), func() { c.raw.Close() })}
	resp, err := c.ask(r, trace)
	if err != nil {
		b.Close()
		return nil, b.blame(err)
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

func (c *conn) ask(r *http.Request, trace *httptrace.ClientTrace) (*http.Response, error) {
	// A request that was taken back must not go out.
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

// A body gives its connection up when it ends. Close may come during a Read.
type body struct {
	*conn
	ctx     context.Context
	reader  io.Reader
	unwatch func() bool
	keep    func() // nil if the connection can't be used again
	ended   atomic.Bool
	err     error
}

// Read takes all that has arrived, where TLS would hand out one record at a time.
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
			err = b.blame(err)
		}
	}
	b.err = err
	return n, err
}

// blame puts a cancellation in the place of the error that it caused.
func (b *body) blame(err error) error {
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
