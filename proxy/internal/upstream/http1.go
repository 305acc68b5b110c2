package upstream

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"time"
)

// maxRecord is the size of the largest TLS record.
const maxRecord = 16<<10 + 2<<10

// An http1Conn carries one request at a time. The reply is read on the caller's own goroutine.
type http1Conn struct {
	pool    *Pool
	origin  origin
	wire    *wire
	stream  stream
	in      *replyReader
	out     *bufio.Writer
	expires time.Time // zero unless the server has said when it closes an idle connection
}

func newHTTP1Conn(p *Pool, o origin, w *wire, s stream) *http1Conn {
	return &http1Conn{pool: p, origin: o, wire: w, stream: s, in: newReplyReader(s), out: bufio.NewWriter(passingWriter{s})}
}

func (c *http1Conn) socket() Socket { return c.wire.socket }
func (c *http1Conn) close()         { c.wire.Close() }

// reusable reports whether the server has not closed c, is not about to, and has sent nothing unasked.
func (c *http1Conn) reusable() bool {
	c.wire.shut = true
	_, err := c.in.Peek(1)
	c.wire.shut = false
	return errors.Is(err, os.ErrDeadlineExceeded) && c.wire.socket.Quiet() && (c.expires.IsZero() || time.Now().Before(c.expires))
}

// expiry returns when to stop using a connection whose Keep-Alive header is value. A POST that meets the server's
// close on its way could not be sent again.
func expiry(value string) time.Time {
	_, text, _ := strings.Cut(value, "timeout=")
	if text == "" {
		return time.Time{}
	}
	text, _, _ = strings.Cut(text, ",")
	seconds, err := strconv.ParseUint(strings.TrimSpace(text), 10, 16)
	if err != nil {
		return time.Time{}
	}
	timeout := time.Duration(seconds) * time.Second
	return time.Now().Add(timeout - min(time.Second, timeout/2))
}

// roundTrip sends r. When the whole reply has been read, c goes back to its Pool or is closed.
func (c *http1Conn) roundTrip(r *http.Request) (*http.Response, error) {
	b := &body{conn: c, ctx: r.Context(), unwatch: context.AfterFunc(r.Context(), c.close)}
	resp, err := b.send(r)
	if err != nil {
		b.Close()
		return nil, b.cause(err)
	}
	resp.Close = resp.Close || c.in.inDoubt
	b.reader, b.keepAlive, b.patient = resp.Body, !resp.Close && !r.Close, wantsRest(r, resp)
	b.keepAliveHeader = resp.Header.Get("Keep-Alive")
	switch {
	case resp.StatusCode == http.StatusSwitchingProtocols:
		resp.Body = upgraded{b}
	case resp.Body == http.NoBody:
		b.end(true)
	default:
		resp.Body = b
	}
	return resp, nil
}

// A body is a reply's body, which releases its connection when it ends. Close may be called during a Read.
type body struct {
	conn               *http1Conn
	ctx                context.Context
	unwatch            func() bool
	upload             *upload // nil if the request has no body
	reader             io.Reader
	keepAlive, patient bool
	keepAliveHeader    string
	ended              atomic.Bool
	err                error
}

// send writes r, or starts to, and returns the final reply.
func (b *body) send(r *http.Request) (*http.Response, error) {
	c := b.conn
	// A request that has been revoked must not go out.
	if err := b.ctx.Err(); err != nil {
		return nil, err
	}
	if r = respelled(r); hasBody(r) {
		b.upload = c.startUpload(r)
	} else if err := write(r, c.out); err != nil {
		return nil, markUnanswered(err)
	}
	if _, err := c.in.Peek(1); err != nil {
		return nil, markUnanswered(err)
	}
	for trace := httptrace.ContextClientTrace(b.ctx); ; {
		resp, err := c.in.readReply(r)
		if err != nil {
			return nil, err
		}
		switch b.upload.heard(resp.StatusCode); {
		case resp.StatusCode >= http.StatusOK:
			return resp, nil
		case resp.StatusCode < http.StatusContinue:
			return nil, errStatusLine
		case resp.StatusCode == http.StatusSwitchingProtocols:
			if r.Header["Upgrade"] == nil {
				return nil, errUnaskedSwitch
			}
			return resp, nil
		case trace != nil && trace.Got1xxResponse != nil:
			if err := trace.Got1xxResponse(resp.StatusCode, textproto.MIMEHeader(resp.Header)); err != nil {
				return nil, err
			}
		}
	}
}

// Read returns all that has arrived, whereas TLS returns one record at a time.
func (b *body) Read(p []byte) (n int, err error) {
	if b.err != nil {
		return 0, b.err
	}
	for more := true; more; more = err == nil && n < len(p) && b.conn.wire.socket.Buffered() > 2*maxRecord {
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

// cause returns err, unless that only comes from closing the connection because of something else.
func (b *body) cause(err error) error {
	if b.ctx.Err() != nil {
		return b.ctx.Err()
	} else if b.upload != nil && b.upload.broken.Load() != nil {
		return *b.upload.broken.Load()
	}
	return err
}

func (b *body) end(whole bool) {
	if b.ended.Swap(true) {
		return
	}
	keep := whole && b.keepAlive
	if u := b.upload; u != nil {
		u.heard(http.StatusExpectationFailed) // it must not wait for 100 Continue any longer
		if b.patient {
			keep = keep && u.await(stallTimeout) && u.err == nil
		} else {
			keep = keep && u.finished()
		}
	}
	if b.unwatch() && keep {
		b.conn.expires = expiry(b.keepAliveHeader)
		b.conn.pool.keep(b.conn.origin, b.conn)
	} else {
		b.conn.close()
	}
}

func (b *body) Close() error {
	b.end(false)
	return nil
}

// An upgraded is a connection after 101 Switching Protocols.
type upgraded struct{ *body }

func (u upgraded) Read(p []byte) (int, error)  { return u.conn.in.Read(p) }
func (u upgraded) Write(p []byte) (int, error) { return u.conn.stream.Write(p) }
func (u upgraded) CloseWrite() error           { return u.conn.stream.CloseWrite() }
