// Package upstream sends requests to servers, and keeps the connections for reuse.
//
// It takes the place of http.Transport, which is made for a program's own requests and not for a proxy's. That
// one sends some requests again that the server may have processed, drops an answer that overtakes its upload,
// refuses odd replies that other clients accept, and passes each HTTP/1 request through two more goroutines.
// net/http still writes every request, parses every reply and speaks HTTP/2.
package upstream

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"
)

const (
	maxIdle, maxIdlePerServer = 1024, 512 // HTTP/1 connections
	idleTimeout               = 90 * time.Second

	// maxTries is how often a request is offered to a server that does not process it.
	maxTries = 10
	// quickTries is how many of those share a connection with other requests, and follow without a pause.
	quickTries = 3
	tryPause   = 20 * time.Millisecond
)

// A Pool is an http.RoundTripper. It sets no timeout on the wait for a reply, because a model may think for a
// long time. It is safe for concurrent use, and its exported fields must not change.
type Pool struct {
	// Dial opens a connection to a host and port. ctx is that of the request that needs it.
	Dial func(ctx context.Context, address string) (Socket, error)
	// TLS is for https URLs. Its ServerName may be empty.
	TLS *tls.Config
	// PlainHTTP2 says that the servers of http URLs speak HTTP/2.
	PlainHTTP2 bool
	// Budget limits the bodies that are kept for another try.
	Budget *Budget

	mu      sync.Mutex
	servers map[origin]*server
	count   int // of idle connections
	sweeper *time.Timer
	closed  bool
}

// A Socket is a connection that can tell, without blocking, whether data has arrived.
type Socket interface {
	net.Conn
	// Quiet reports whether there is nothing to read, not even the end of the stream.
	Quiet() bool
	// Buffered returns how many bytes can be read without a system call.
	Buffered() int
	CloseWrite() error
}

type origin struct {
	scheme, address string
	onlyHTTP1       bool // its TLS does not offer HTTP/2, so its connections are not for requests that may need that
}

// A server is what a Pool has and knows of one origin. The Pool's mutex guards it.
type server struct {
	idle    []*http1Conn // the most recently used is last
	stale   int          // how many of the first have been idle since the previous sweep
	shared  []*http2Conn
	dialing chan struct{} // closed when the HTTP/2 connection that requests are waiting for is there
	used    bool          // since the previous sweep

	speaksHTTP2 bool // the latest dial has found so
	needsHTTP1  bool // it has said so
	faultyHTTP2 bool // it has broken the protocol, which a client of HTTP/1 would never have seen
}

// An exchange is one request on its way through a Pool.
type exchange struct {
	pool    *Pool
	origin  origin
	request *http.Request
	replay  *replay // nil until a body goes over HTTP/2
	refused int     // how often the server has declined the request
	alone   bool    // it needs a new connection, on which it is the first
}

// RoundTrip sends r, whose URL must include a port. It sends r again if the server says that it has not processed
// it. Otherwise it repeats only a request that changes nothing, such as a GET, if the connection or HTTP/2 was at
// fault. Pass its errors to Explain, because their own text can quote the server.
func (p *Pool) RoundTrip(r *http.Request) (*http.Response, error) {
	x := exchange{pool: p, origin: origin{scheme: r.URL.Scheme, address: r.URL.Host}, request: r}
	resp, err := x.run()
	if x.replay != nil {
		x.replay.settle()
	} else if err != nil && r.Body != nil {
		r.Body.Close()
	}
	return resp, err
}

func (x *exchange) run() (*http.Response, error) {
	ctx := x.request.Context()
	for out, tries := x.request, 1; ; tries++ {
		resp, reused, err := x.try(out)
		switch {
		case err == nil:
			return resp, nil
		case ctx.Err() != nil:
			return nil, ctx.Err()
		case is[uploadError](err), tries == 2*maxTries:
			return nil, err
		case wantsHTTP1(err) && x.origin.scheme == "https":
			x.pool.update(x.origin, func(s *server) { s.needsHTTP1 = true })
		case isUnprocessed(err):
			if x.refused++; x.refused == maxTries {
				return nil, errDeclined
			}
			// The server may never get to a request that is always among the last on a connection.
			x.alone = x.refused >= quickTries
		case breaksHTTP2(err) && x.request.ProtoMajor == 1 && x.origin.scheme == "https":
			if x.pool.update(x.origin, func(s *server) { s.faultyHTTP2 = true }); !isSafe(x.request) {
				return nil, err
			}
		case reused && is[unansweredError](err) && isSafe(x.request):
			x.alone = true
		default:
			return nil, err
		}
		if x.refused > quickTries {
			select {
			case <-time.After(time.Duration(x.refused-quickTries) * tryPause):
			case <-ctx.Done():
			}
		}
		if x.replay != nil {
			if out = x.replay.rewind(x.request); out == nil {
				return nil, errNotKept
			}
		}
	}
}

type gotConnKey struct{}

// WithGotConn has a Pool call gotConn with the connection that it has chosen for a request, before it writes to it.
// A hook of httptrace would also be called for other requests under ctx, such as one for an OAuth token.
func WithGotConn(ctx context.Context, gotConn func(net.Conn)) context.Context {
	return context.WithValue(ctx, gotConnKey{}, gotConn)
}

// try sends r once. reused says whether its connection was opened for an earlier request.
func (x *exchange) try(r *http.Request) (resp *http.Response, reused bool, err error) {
	c, reused, err := x.pool.connect(r, x.origin, x.alone)
	if err != nil {
		return nil, false, err
	}
	if gotConn, ok := r.Context().Value(gotConnKey{}).(func(net.Conn)); ok {
		gotConn(c.socket())
	}
	shared, isHTTP2 := c.(*http2Conn)
	if isHTTP2 && x.replay == nil && hasBody(r) {
		x.replay = newReplay(r, x.pool.Budget)
		r = x.replay.rewind(r)
	}
	resp, err = c.roundTrip(r)
	if isHTTP2 && x.alone {
		x.pool.update(x.origin, func(s *server) { s.shared = append(s.shared, shared) })
	}
	return resp, reused, err
}

func hasBody(r *http.Request) bool { return r.Body != nil && r.Body != http.NoBody }

// isSafe reports whether it does no harm to send r twice.
func isSafe(r *http.Request) bool {
	return !hasBody(r) && (r.Method == http.MethodGet || r.Method == http.MethodHead || r.Method == http.MethodOptions)
}

// A conn is an *http1Conn or an *http2Conn that has been taken for one request, which roundTrip must then send.
type conn interface {
	roundTrip(*http.Request) (*http.Response, error)
	socket() Socket
}

// connect returns a connection to o for r. If alone is set, it is a new one that no other request gets.
func (p *Pool) connect(r *http.Request, o origin, alone bool) (c conn, reused bool, err error) {
	for ctx := r.Context(); ; {
		p.mu.Lock()
		s := p.server(o)
		if o.scheme == "https" && (s.needsHTTP1 || s.faultyHTTP2 && r.ProtoMajor == 1 || r.Header["Upgrade"] != nil) {
			o.onlyHTTP1 = true
			s = p.server(o)
		}
		if !alone {
			if c := s.takeShared(); c != nil {
				p.mu.Unlock()
				return c, true, nil
			}
		}
		if s.speaksHTTP2 && !alone {
			if dialing := s.dialing; dialing != nil {
				p.mu.Unlock()
				select {
				case <-dialing:
					continue
				case <-ctx.Done():
					return nil, false, ctx.Err()
				}
			}
			s.dialing = make(chan struct{})
			defer p.endDialing(s)
		} else if last := len(s.idle) - 1; last >= 0 && !alone {
			c := s.idle[last]
			s.idle, s.stale = slices.Delete(s.idle, last, last+1), min(s.stale, last)
			p.count--
			if p.mu.Unlock(); c.reusable() {
				return c, true, nil
			}
			c.close()
			continue
		}
		p.mu.Unlock()

		c, err := p.open(ctx, o)
		shared, isHTTP2 := c.(*http2Conn)
		p.update(o, func(s *server) {
			// After a failure, each waiting request dials by itself, so that they don't all time out in turn.
			if ctx.Err() == nil {
				s.speaksHTTP2 = isHTTP2
			}
			if isHTTP2 && !alone {
				s.shared = append(s.shared, shared)
			}
		})
		if o.onlyHTTP1 && is[handshakeError](err) {
			o.onlyHTTP1 = false // it may speak nothing but HTTP/2 after all
			p.update(o, func(s *server) { s.needsHTTP1, s.faultyHTTP2 = false, false })
		}
		return c, false, err
	}
}

func (p *Pool) endDialing(s *server) {
	p.mu.Lock()
	defer p.mu.Unlock()
	close(s.dialing)
	s.dialing = nil
}

// takeShared returns the oldest HTTP/2 connection that has room, so that the others fall idle, or nil.
func (s *server) takeShared() *http2Conn {
	s.shared = slices.DeleteFunc(s.shared, (*http2Conn).isClosed)
	for _, c := range s.shared {
		if c.take() {
			return c
		}
	}
	return nil
}

// server returns the state of o. The caller must hold the mutex.
func (p *Pool) server(o origin) *server {
	s := p.servers[o]
	if s == nil {
		if s = new(server); p.servers == nil {
			p.servers = map[origin]*server{}
		}
		p.servers[o] = s
	}
	if s.used = true; p.sweeper == nil {
		p.sweeper = time.AfterFunc(idleTimeout/2, p.sweep)
	}
	return s
}

func (p *Pool) update(o origin, change func(*server)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	change(p.server(o))
}

// keep takes back a connection that is ready for another request.
func (p *Pool) keep(o origin, c *http1Conn) {
	p.update(o, func(s *server) {
		if p.closed || len(s.idle) >= maxIdlePerServer || p.count >= maxIdle {
			c.close()
			return
		}
		s.idle = append(s.idle, c)
		p.count++
	})
}

// sweep closes the HTTP/1 connections that have been idle since the previous sweep, and forgets the servers that
// are no longer in use. net/http closes idle HTTP/2 connections.
func (p *Pool) sweep() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for o, s := range p.servers {
		p.closeOldest(s, s.stale)
		s.shared = slices.DeleteFunc(s.shared, (*http2Conn).isClosed)
		if !s.used && len(s.idle)+len(s.shared) == 0 && s.dialing == nil {
			delete(p.servers, o)
		}
		s.stale, s.used = len(s.idle), false
	}
	if p.sweeper = nil; len(p.servers) > 0 {
		p.sweeper = time.AfterFunc(idleTimeout/2, p.sweep)
	}
}

// closeOldest closes the n connections to s that have been idle for longest.
func (p *Pool) closeOldest(s *server, n int) {
	for _, c := range s.idle[:n] {
		c.close()
	}
	s.idle, s.stale = slices.Delete(s.idle, 0, n), max(0, s.stale-n)
	p.count -= n
}

// CloseIdleConnections closes the idle connections, and stops the Pool from keeping any more HTTP/1 ones.
func (p *Pool) CloseIdleConnections() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed = true
	for _, s := range p.servers {
		p.closeOldest(s, len(s.idle))
		s.shared = slices.DeleteFunc(s.shared, (*http2Conn).closeIfIdle)
	}
}
