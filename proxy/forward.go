package proxy

import (
	"bufio"
	"context"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/http/httputil"
	"net/netip"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/broker"
	"github.com/postern/postern/internal/format/payload"
	"github.com/postern/postern/internal/network/clientconn"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/proxy/internal/sniff"
)

// An exchange is one allowed request, and the ResponseWriter for its answer.
type exchange struct {
	http.ResponseWriter
	trail
	in         *http.Request
	session    *session
	request    policy.Request
	policy     *policy.Policy // that decided
	grants     []*policy.Rule
	metered    []*policy.Rule // whose rates it counts against
	header     http.Header    // the client's, less what must not go on
	url        url.URL        // the same
	use        broker.Use
	retryAfter time.Duration // for a request that is over its rate

	body    *payload.Body                   // nil unless a rule has had it looked into
	content atomic.Pointer[payload.Content] // the request's, for a question that waits

	permit   permit
	cut      context.CancelFunc
	address  atomic.Pointer[netip.AddrPort] // upstream's, once it is known
	answered atomic.Bool
	revoked  atomic.Pointer[failure]

	long     bool // the reply is
	status   int
	dialled  string
	upload   upload
	download atomic.Int64
}

// headerPause is how long a reply's header waits to share a packet with its body.
const headerPause = 20 * time.Millisecond

// quiet drops ReverseProxy's complaints, which can quote the server.
var quiet = log.New(io.Discard, "", 0)

func (p *Proxy) forward(x *exchange) {
	body := x.in.Body
	if x.body != nil {
		body = x.body
	}
	x.upload.begin(x.ResponseWriter, x.in, body)
	defer x.upload.release()
	ctx, cut := context.WithCancel(x.in.Context())
	defer cut()
	x.cut = cut
	x.permit.keep(x.revoke)
	defer x.permit.end()
	out := x.in.WithContext(httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		GotConn: func(info httptrace.GotConnInfo) {
			x.address.Store(peerOf(info.Conn))
			x.permit.catchUp()
			if x.dialled = info.Conn.RemoteAddr().String(); x.in.ContentLength != 0 {
				x.upload.endWith(info.Conn)
			}
		},
	}))
	out.Header, out.Body = x.header, &x.upload

	// When a body is cut off, ReverseProxy panics, so that the client sees an error too.
	complete, failed := false, false
	defer func() {
		result := audit.Event{Address: x.dialled, Status: x.status, Sent: x.upload.count.Load(), Received: x.download.Load()}
		if !complete {
			result.Reason, result.Message = audit.Broken, "the answer was cut off"
			if x.in.ProtoMajor == 1 {
				// net/http would first wait for the rest of the upload, which may never come.
				defer x.session.client.Close()
			}
		}
		if !failed {
			x.finish(result)
		}
	}()
	(&httputil.ReverseProxy{
		Transport:      x,
		BufferPool:     x,
		ErrorLog:       quiet,
		FlushInterval:  headerPause,
		Rewrite:        x.rewrite,
		ModifyResponse: x.received,
		ErrorHandler: func(_ http.ResponseWriter, _ *http.Request, err error) {
			if failed = true; x.upload.interrupted.Load() {
				err = io.ErrUnexpectedEOF
			}
			if f := x.revoked.Load(); f != nil {
				f.answer(x.ResponseWriter, x.in)
			} else {
				x.failed(err).answer(x.ResponseWriter, x.in)
			}
		},
	}).ServeHTTP(x, out)
	complete = true
	if x.in.ProtoMajor == 2 && x.revoked.Load() != nil {
		x.upload.dropRest(clientconn.Lingering) // as after any refusal
	} else {
		x.upload.dropRest(x.upload.grace)
	}
}

// RoundTrip runs after hop-by-hop headers are gone, so the client can't have the
// secret's header dropped, or moved, by naming it in Connection.
func (x *exchange) RoundTrip(r *http.Request) (*http.Response, error) {
	return x.use.Send(r, x.proxy.pools.transport(x))
}

func (x *exchange) scheme() string {
	if x.request.TLS {
		return "https"
	}
	return "http"
}

func (x *exchange) rewrite(pr *httputil.ProxyRequest) {
	q := x.request
	u := &url.URL{Scheme: x.scheme(), Host: q.Target.String(), Opaque: q.Path, RawQuery: x.url.RawQuery, ForceQuery: x.in.URL.ForceQuery}
	if strings.HasPrefix(q.Path, "//") {
		// As Opaque this would be read as a host.
		u.Opaque, u.Path, u.RawPath = "", x.in.URL.Path, q.Path
		if u.EscapedPath() != q.Path {
			u.Opaque = "//" + x.in.Host + q.Path
		}
	}
	pr.Out.URL, pr.Out.Host = u, x.in.Host
	// ReverseProxy drops these.
	for _, name := range []string{"Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto"} {
		if values, ok := x.header[name]; ok {
			pr.Out.Header[name] = values
		}
	}
	pr.Out.Trailer = x.in.Trailer // its values arrive with the end of the body
	if x.body != nil {
		pr.Out.Trailer = nil // some servers add it to the header, by which the body was read
	}
	if len(pr.Out.Trailer) > 0 && pr.Out.Body != nil {
		pr.Out.ContentLength = -1 // HTTP/1.1 has trailers only after chunks
	} else if pr.Out.Body == nil && x.header["Content-Length"] != nil {
		pr.Out.Body, pr.Out.TransferEncoding = http.NoBody, []string{"identity"} // keeps a length of 0
	}
}

func (x *exchange) received(resp *http.Response) error {
	x.answered.Store(true)
	x.status, x.long = resp.StatusCode, resp.ContentLength > int64(largePiece)
	x.proxy.redirects.note(x, resp)
	if resp.StatusCode == http.StatusSwitchingProtocols {
		delete(resp.Header, "Alt-Svc") // this answer doesn't pass WriteHeader
		x.guardStream(resp)
	}
	if len(resp.Trailer) > 0 && x.in.ProtoMajor == 1 {
		delete(resp.Header, "Content-Length") // as for a request's trailers
	}
	if x.in.ProtoMajor == 1 && x.in.ContentLength != 0 && !x.upload.ended.Load() {
		// The rest of the upload may never be read, so no request can follow it.
		x.Header().Set("Connection", "close")
	}
	// A nil entry keeps net/http from making one up.
	for _, name := range []string{"Content-Type", "Date"} {
		if resp.Header[name] == nil && resp.StatusCode != http.StatusSwitchingProtocols {
			x.Header()[name] = nil
		}
	}
	return nil
}

// WriteHeader also gets the interim answers.
func (x *exchange) WriteHeader(status int) {
	// It would send the client to a port or protocol that the proxy doesn't carry.
	delete(x.Header(), "Alt-Svc")
	// net/http says 100 itself, when the origin's 100 has the upload read.
	if status != http.StatusContinue && (status >= http.StatusOK || !x.use.Scrubs()) {
		x.ResponseWriter.WriteHeader(status)
	}
}

// Write passes each piece on as it arrives.
func (x *exchange) Write(b []byte) (n int, err error) {
	write := func() (err error) {
		if n, err = x.ResponseWriter.Write(b); err == nil {
			err = http.NewResponseController(x.ResponseWriter).Flush()
		}
		return err
	}
	if c := x.session.call; c != nil && c.secure && x.in.ProtoMajor == 1 && len(b) > smallWrite {
		err = c.cork.gather(write)
	} else {
		err = write()
	}
	x.download.Add(int64(n))
	return n, err
}

// Hijack is for WebSocket. It keeps frames that came in with the request.
func (x *exchange) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, rw, err := http.NewResponseController(x.ResponseWriter).Hijack()
	if err != nil {
		return nil, nil, err
	}
	return upgraded{&sniff.Conn{Conn: conn, Pending: buffered(rw.Reader)}, x}, rw, nil
}

// An upgraded connection counts its bytes for the exchange's result.
type upgraded struct {
	*sniff.Conn
	x *exchange
}

func (u upgraded) Read(p []byte) (int, error) {
	n, err := u.Conn.Read(p)
	u.x.upload.count.Add(int64(n))
	return n, err
}

func (u upgraded) Write(p []byte) (int, error) {
	n, err := u.Conn.Write(p)
	u.x.download.Add(int64(n))
	return n, err
}

func (x *exchange) Unwrap() http.ResponseWriter { return x.ResponseWriter }

const (
	// smallWrite fits in net/http's own buffer, beside a header.
	smallWrite = 2 << 10
	// A reply is copied in pieces of smallPiece, or if it is known to be long, of a batch less what TLS adds.
	smallPiece, largePiece = 32 << 10, len(batch{}) - 8<<10
)

var pieces = sync.Pool{New: func() any { return new([smallPiece]byte) }}

// Get and Put make the exchange its ReverseProxy's BufferPool.

func (x *exchange) Get() []byte {
	if x.long {
		return takeBatch()[:largePiece]
	}
	b, _ := pieces.Get().(*[smallPiece]byte)
	return b[:]
}

func (x *exchange) Put(b []byte) {
	if x.long {
		batches.Put((*batch)(b[:cap(b)]))
	} else {
		pieces.Put((*[smallPiece]byte)(b))
	}
}
