package proxy

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/network/clientconn"
	"github.com/postern/postern/internal/network/connlimit"
	"github.com/postern/postern/proxy/internal/sniff"
	"github.com/postern/postern/proxy/internal/socks"
)

// These are for all doors together. A gateway's client has its share instead.
const (
	maxConnections = 16384
	maxRequests    = 4096 // under way
	maxUpstream    = 8192 // connections for requests, from the start of the dial
)

const (
	maxHeaderSize = 256 << 10
	maxStreams    = 250 // on one HTTP/2 connection
	// maxTurningAway is how many connections at once are told why there is no room. Others are reset.
	maxTurningAway = 8
)

// A load is what a proxy holds for its clients.
type load struct {
	connections, requests, turningAway connlimit.Quota

	mu sync.Mutex
	// growing are the connections whose memory has no small bound, which is all
	// but the tunnels that only copy. Each has the number of its arrival.
	growing  map[*sniff.Conn]uint64
	arrivals uint64
}

func (l *load) arrive(c *sniff.Conn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.growing == nil {
		l.growing = map[*sniff.Conn]uint64{}
	}
	l.arrivals++
	l.growing[c] = l.arrivals
}

// settle says that c can take no more memory.
func (l *load) settle(c *sniff.Conn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.growing, c)
}

// newerHalf takes those connections out. The older ones are more likely to be a long answer that somebody waits for.
func (l *load) newerHalf() []*sniff.Conn {
	l.mu.Lock()
	defer l.mu.Unlock()
	all := slices.SortedFunc(maps.Keys(l.growing), func(a, b *sniff.Conn) int { return cmp.Compare(l.growing[a], l.growing[b]) })
	newer := all[len(all)/2:]
	for _, c := range newer {
		delete(l.growing, c)
	}
	return newer
}

// shed ends connections, for want of memory.
func (p *Proxy) shed() {
	if !p.work.begin() {
		return
	}
	defer p.work.end()
	p.pools.keepOnly(nil)
	for _, c := range p.load.newerHalf() {
		c.Shed.Store(true)
		p.refuseCrowded(audit.Event{}, "postern is short of memory, and ended the newer half of its connections; open fewer, or raise GOMEMLIMIT")
		reset(c.Conn)
	}
	p.sessions.cancelShed()
}

func (p *Proxy) refuseCrowded(e audit.Event, message string) (f failure) {
	e.Kind = audit.Connect
	defer p.guard(&e)
	return p.refuse(denied(e, audit.TooMany, message), nil)
}

// admit takes a place for a new connection, or says why there is none.
func (p *Proxy) admit(conn net.Conn) (problem string) {
	switch _, isGuest := conn.(*clientconn.Conn); {
	case isGuest:
	case !connlimit.AllowsConn(conn):
		p.pools.keepOnly(nil) // what is idle makes room for the next try
		return connlimit.Advice
	case !p.load.connections.Take(maxConnections):
		return fmt.Sprintf("postern has %d connections open, which is the most; close some", maxConnections)
	}
	return ""
}

// turnAway refuses a connection that there is no room for, in words if its client expects some.
func (p *Proxy) turnAway(conn net.Conn, door audit.Door, problem string) {
	f := p.refuseCrowded(audit.Event{Door: door}, problem)
	if door == audit.DirectDoor || f.status == 0 || !p.load.turningAway.Take(maxTurningAway) {
		reset(conn)
		return
	}
	go func() {
		defer p.load.turningAway.Give()
		defer conn.Close()
		_ = conn.SetDeadline(time.Now().Add(clientconn.Lingering))
		switch client := (&sniff.Conn{Conn: conn}); {
		case client.Wait() != nil, client.Begins() == sniff.TLS:
			reset(conn)
		case !socks.Begins(client.Pending[0]):
			f.writeRaw(conn, true)
		default:
			if _, err := socks.ReadRequest(client); err == nil {
				_ = socks.Answer(conn, socks.Failed)
			}
		}
	}()
}

// admitOwnRequest takes a place for a request, or else answers it.
func (p *Proxy) admitOwnRequest(w http.ResponseWriter, r *http.Request, s *session) bool {
	if p.load.requests.Take(maxRequests) {
		return true
	}
	message := fmt.Sprintf("postern has %d requests under way, which is the most; wait for some to end", maxRequests)
	p.refuse(denied(eventFor(r, s), audit.TooMany, message), s.client).write(w, r)
	return false
}

// eventFor is for a request that is refused before the policy is asked.
func eventFor(r *http.Request, s *session) audit.Event {
	e := audit.Event{Kind: audit.HTTP, Door: s.door, Host: r.Host, Method: r.Method, Path: rawPath(r)}
	if q, err := readRequest(r, s); err == nil {
		e.Host, e.Port = q.Target.Host.String(), q.Target.Port
	}
	return e
}

var errUpstreamFull = fmt.Errorf("postern has %d connections for requests open, which is the most; try again", maxUpstream)

type dialFunc func(ctx context.Context, network, address string) (net.Conn, error)

// counted bounds a Transport's connections. Requests don't, as a dial goes on after its request was given up.
func (ps *pools) counted(dial dialFunc) dialFunc {
	return func(ctx context.Context, network, address string) (conn net.Conn, err error) {
		defer func() {
			if v := recover(); v != nil {
				err = panicked(v)
			}
		}()
		if s := sessionIn(ctx); s != nil && s.client.Guest != nil {
			return dial(ctx, network, address)
		} else if !ps.held.Take(maxUpstream) {
			return nil, errUpstreamFull
		}
		defer func() {
			if watched, ok := conn.(*upstreamConn); ok {
				context.AfterFunc(watched.open, ps.held.Give)
			} else {
				ps.held.Give()
			}
		}()
		return dial(ctx, network, address)
	}
}
