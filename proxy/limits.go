package proxy

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/network/clientconn"
	"github.com/postern/postern/internal/network/connlimit"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/proxy/internal/sniff"
	"github.com/postern/postern/proxy/internal/socks"
)

// These resource limits are for all of a proxy's listeners together. A gateway sets its own for each client.
const (
	maxConnections = 16384
	maxRequests    = 4096 // that are under way
	maxUpstream    = 8192 // connections for requests, counted from the start of the dial
)

const (
	maxHeaderSize = 256 << 10
	maxStreams    = 250 // on one HTTP/2 connection
	// maxExplaining is how many clients at a time are told that there is no room. Any others are reset.
	maxExplaining = 8
)

var errUpstreamFull = fmt.Errorf("postern has %d connections for requests open, which is the most; try again", maxUpstream)

// An admission makes the checks on a client that come before the policy. The clients of the
// proxy's own listeners share quotas, and a gateway's clients each have a gatewayAdmission.
type admission interface {
	// admitConnection returns a refusal, which it has logged, or nil.
	admitConnection(*connection) *failure
	// beginRequest does the same for a request. If it returns nil, endRequest must follow.
	beginRequest(*http.Request, *httpConn) *failure
	endRequest(*http.Request, *httpConn)
	// reserveUpstream reports whether one more upstream connection may be opened for a request.
	reserveUpstream() (release func(), ok bool)
	// mayImpersonate reports whether the proxy may show the client a certificate for a host.
	mayImpersonate(policy.Host) bool
	// release is called when the client has been closed.
	release()
}

// quotas counts what the clients of the proxy's own listeners hold.
type quotas struct{ clients, requests, upstream, explaining connlimit.Quota }

func (*quotas) admitConnection(*connection) *failure { return nil }
func (*quotas) mayImpersonate(policy.Host) bool      { return true }
func (q *quotas) reserveUpstream() (func(), bool) {
	return q.upstream.Give, q.upstream.Take(maxUpstream)
}
func (q *quotas) release() { q.clients.Give() }

func (q *quotas) beginRequest(r *http.Request, h *httpConn) *failure {
	if h.isConnect(r) || q.requests.Take(maxRequests) {
		return nil
	}
	message := fmt.Sprintf("postern has %d requests under way, which is the most; wait for some to end", maxRequests)
	return h.client.proxy.refuse(denied(h.earlyEvent(r), audit.TooMany, message), h.client)
}

func (q *quotas) endRequest(r *http.Request, h *httpConn) {
	if !h.isConnect(r) {
		q.requests.Give()
	}
}

// admitClient counts a new client against the quotas. If there is no room, it refuses and closes the client.
func (p *Proxy) admitClient(c *client) bool {
	switch {
	case !connlimit.AllowsConn(c.raw()):
		p.pools.closeAll() // to make room for the client's next try
		p.rejectClient(c, connlimit.Advice)
	case !p.quotas.clients.Take(maxConnections):
		p.rejectClient(c, fmt.Sprintf("postern has %d connections open, which is the most; close some", maxConnections))
	default:
		return true
	}
	return false
}

// rejectClient closes a client that there is no room for. A client that speaks HTTP or SOCKS is told why.
func (p *Proxy) rejectClient(c *client, message string) {
	f := p.refuseOverload(c.door, message)
	if c.door == audit.DirectDoor || f == nil || !p.quotas.explaining.Take(maxExplaining) {
		c.reset()
		return
	}
	go func() {
		defer p.quotas.explaining.Give()
		defer c.Close()
		_ = c.SetDeadline(time.Now().Add(clientconn.Lingering))
		switch {
		case c.Wait() != nil, c.ProtocolSoFar() == sniff.TLS:
			c.reset()
		case !socks.Begins(c.Pending[0]):
			f.writeRaw(c, true)
		default:
			if _, err := socks.ReadRequest(c); err == nil {
				_ = socks.Answer(c, socks.Failed)
			}
		}
	}()
}

// refuseOverload logs a refusal for lack of resources. It runs outside any client's
// goroutine, so it recovers from a panic in Config.Record itself, and then returns nil.
func (p *Proxy) refuseOverload(door audit.Door, message string) *failure {
	e := audit.Event{Kind: audit.Connect, Door: door}
	defer func() {
		if v := recover(); v != nil {
			p.logPanic(v, e)
		}
	}()
	return p.refuse(denied(e, audit.TooMany, message), nil)
}

// sheddable holds the clients that may be closed when memory is short. Those are all
// but the tunnels, which take a small and fixed amount.
type sheddable struct {
	mu       sync.Mutex
	clients  map[*client]uint64 // with the number of each one's arrival
	arrivals uint64
}

func (s *sheddable) add(c *client) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.arrivals++
	s.clients[c] = s.arrivals
}

func (s *sheddable) remove(c *client) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.clients, c)
}

// takeNewerHalf removes and returns the newer half of the clients. An older one is more
// likely to carry a long reply that somebody is waiting for.
func (s *sheddable) takeNewerHalf() []*client {
	s.mu.Lock()
	defer s.mu.Unlock()
	all := slices.SortedFunc(maps.Keys(s.clients), func(a, b *client) int { return cmp.Compare(s.clients[a], s.clients[b]) })
	newer := all[len(all)/2:]
	for _, c := range newer {
		delete(s.clients, c)
	}
	return newer
}

// shed closes idle upstream connections and half of the clients, because memory is short.
func (p *Proxy) shed() {
	if !p.work.begin() {
		return
	}
	defer p.work.end()
	p.pools.closeAll()
	for _, c := range p.sheddable.takeNewerHalf() {
		c.shed.Store(true)
		p.refuseOverload("", "postern is short of memory, and ended the newer half of its connections; open fewer, or raise GOMEMLIMIT")
		c.reset()
	}
	p.server.cancelShed()
}
