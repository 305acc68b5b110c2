// Package upstream is a fast path that sends GET and HEAD requests to HTTP/1.1 servers on the caller's own
// goroutine. http.Transport passes each request through two more goroutines, which takes longer than all of
// the proxy's checks.
//
// net/http still writes the request and reads the reply. Every other request,
// and every server that has not yet answered in HTTP/1.1, is left to the Transport.
package upstream

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"
)

// maxOrigins is the most servers that a Pool remembers.
const maxOrigins = 256

// A Pool is an http.RoundTripper that keeps idle connections. It takes its dialer, TLS settings and maximums
// from Transport. It is safe for concurrent use.
type Pool struct {
	Transport *http.Transport

	mu      sync.Mutex
	servers map[origin]*server // those that have answered in HTTP/1.1
	count   int
	sweeper *time.Timer
	closed  bool
}

type origin struct{ scheme, address string }

// A server is the state of one origin. Some servers handle only one connection at a time, and then an idle
// connection blocks all others. So the Pool and its Transport don't both keep connections to a server until
// it has shown that it handles several.
type server struct {
	keeper   keeper
	parallel bool
	idle     []*conn // the most recently used is last
	stale    int     // how many of the first have been idle since the previous sweep
}

// A keeper says which of the two keeps the connections to a server.
type keeper int

const (
	theTransport keeper = iota
	handingOver         // the Transport, until the next request closes its connection
	thePool
)

// RoundTrip sends r, whose URL must include a port.
func (p *Pool) RoundTrip(r *http.Request) (*http.Response, error) {
	o := origin{r.URL.Scheme, r.URL.Host}
	if r.Method != http.MethodGet && r.Method != http.MethodHead || r.Body != nil || r.Header["Upgrade"] != nil {
		p.yieldToTransport(o)
		return p.Transport.RoundTrip(r)
	}
	for {
		c, by := p.take(o)
		if by == handingOver {
			r = r.WithContext(r.Context())
			r.Close = true
		}
		if by != thePool {
			resp, err := p.Transport.RoundTrip(r)
			if err == nil && resp.ProtoMajor == 1 && resp.ProtoMinor == 1 {
				p.learn(o)
			}
			return resp, err
		}
		reused := c != nil
		if reused && !c.quiet() {
			c.raw.Close()
			continue
		} else if !reused {
			var err error
			if c, err = p.dial(r.Context(), o); err != nil {
				return nil, err
			}
		}
		resp, err := c.roundTrip(r, func() { p.keep(o, c) })
		// The server may have closed an idle connection just as it was taken.
		if _, unanswered := errors.AsType[unansweredError](err); !unanswered || !reused {
			return resp, err
		}
	}
}

func (p *Pool) dial(ctx context.Context, o origin) (*conn, error) {
	raw, err := p.Transport.DialContext(ctx, "tcp", o.address)
	if err != nil {
		return nil, err
	}
	g := &gate{Conn: raw}
	if o.scheme != "https" {
		return newConn(g, g), nil
	}
	config := p.Transport.TLSClientConfig.Clone()
	if config.ServerName == "" {
		config.ServerName, _, _ = net.SplitHostPort(o.address)
	}
	config.NextProtos = []string{"http/1.1"}
	secure := tls.Client(g, config)
	ctx, cancel := context.WithTimeout(ctx, p.Transport.TLSHandshakeTimeout)
	defer cancel()
	if err := secure.HandshakeContext(ctx); err != nil {
		raw.Close()
		p.forget(o) // the server may now speak only HTTP/2
		return nil, err
	}
	return newConn(g, secure), nil
}

func (p *Pool) learn(o origin) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.servers == nil {
		p.servers = map[origin]*server{}
	}
	if p.servers[o] == nil && len(p.servers) < maxOrigins {
		p.servers[o] = &server{keeper: handingOver}
	}
}

func (p *Pool) forget(o origin) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if s := p.servers[o]; s != nil && len(s.idle) == 0 {
		delete(p.servers, o)
	}
}

// yieldToTransport leaves a server to the Transport from now on, unless it handles several connections at
// once.
func (p *Pool) yieldToTransport(o origin) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if s := p.servers[o]; s != nil && s.keeper == thePool && !s.parallel {
		s.keeper = theTransport
		p.closeOldest(s, len(s.idle))
	}
}

func (p *Pool) take(o origin) (c *conn, by keeper) {
	p.mu.Lock()
	defer p.mu.Unlock()
	s := p.servers[o]
	if s == nil {
		return nil, theTransport
	}
	if by = s.keeper; by == handingOver {
		s.keeper = thePool
	}
	if last := len(s.idle) - 1; last >= 0 {
		c = s.idle[last]
		s.idle = slices.Delete(s.idle, last, last+1)
		s.stale = min(s.stale, last)
		p.count--
	}
	return c, by
}

func (p *Pool) keep(o origin, c *conn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	s := p.servers[o]
	if p.closed || s == nil || s.keeper != thePool || len(s.idle) >= p.Transport.MaxIdleConnsPerHost || p.count >= p.Transport.MaxIdleConns {
		c.raw.Close()
		return
	}
	s.parallel = s.parallel || len(s.idle) > 0
	s.idle = append(s.idle, c)
	if p.count++; p.sweeper == nil {
		p.sweeper = time.AfterFunc(p.Transport.IdleConnTimeout/2, p.sweep)
	}
}

// sweep closes the connections that have been idle since the previous sweep.
func (p *Pool) sweep() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, s := range p.servers {
		p.closeOldest(s, s.stale)
		s.stale = len(s.idle)
	}
	if p.sweeper = nil; p.count > 0 {
		p.sweeper = time.AfterFunc(p.Transport.IdleConnTimeout/2, p.sweep)
	}
}

// closeOldest closes the n connections to s that have been idle for longest.
func (p *Pool) closeOldest(s *server, n int) {
	for _, c := range s.idle[:n] {
		c.raw.Close()
	}
	s.idle, s.stale = slices.Delete(s.idle, 0, n), max(0, s.stale-n)
	p.count -= n
}

// CloseIdleConnections closes the idle connections, and stops the Pool from keeping any more.
func (p *Pool) CloseIdleConnections() {
	p.Transport.CloseIdleConnections()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed = true
	for _, s := range p.servers {
		p.closeOldest(s, len(s.idle))
	}
}
