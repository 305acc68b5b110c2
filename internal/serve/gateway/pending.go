package gateway

import (
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/postern/postern/internal/network/connlimit"
)

// pendingConns caps the number of connections that are not authenticated. When all slots are taken, a new
// connection evicts the oldest one of the source address that has the most. So an attacker can't keep others
// out by holding slots.
type pendingConns struct {
	slots chan struct{}
	// grace is how long a connection is safe from eviction, so that a burst of honest clients only has to
	// wait.
	grace time.Duration

	mu    sync.Mutex
	taken map[netip.Prefix][]*slot // the oldest first
}

type slot struct {
	since time.Time
	evict func()
}

// newPendingConns has at most the given number of slots, and no more than one for every oneIn file
// descriptors.
func newPendingConns(most, oneIn int, grace time.Duration) *pendingConns {
	const least = 4
	return &pendingConns{slots: make(chan struct{}, max(least, min(most, connlimit.Size()/oneIn))), grace: grace, taken: map[netip.Prefix][]*slot{}}
}

// acquire waits for a free slot. If evict is called, the caller must soon call release.
func (p *pendingConns) acquire(from net.Addr, evict func()) (release func()) {
	for acquired := false; !acquired; {
		retry := p.grace // another listener may take the last slot
		if len(p.slots) == cap(p.slots) {
			retry = p.makeRoom()
		}
		select {
		case p.slots <- struct{}{}:
			acquired = true
		case <-time.After(retry):
		}
	}
	source, s := sourceOf(from), &slot{time.Now(), evict}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.taken[source] = append(p.taken[source], s)
	return sync.OnceFunc(func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.taken[source] = slices.DeleteFunc(p.taken[source], func(other *slot) bool { return other == s }); len(p.taken[source]) == 0 {
			delete(p.taken, source)
		}
		<-p.slots
	})
}

// makeRoom evicts a connection if its grace period is over, and returns how long to wait before trying again.
func (p *pendingConns) makeRoom() time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	var most []*slot
	for _, slots := range p.taken {
		if len(slots) > len(most) || len(slots) == len(most) && slots[0].since.Before(most[0].since) {
			most = slots
		}
	}
	if most != nil {
		if wait := p.grace - time.Since(most[0].since); wait > 0 {
			return wait
		}
		go most[0].evict()
	}
	return p.grace
}

// sourceOf treats an IPv6 /64 as one source, and likewise all the peers of a Unix socket.
func sourceOf(from net.Addr) (source netip.Prefix) {
	if tcp, ok := from.(*net.TCPAddr); ok {
		addr := tcp.AddrPort().Addr().Unmap()
		source, _ = addr.Prefix(min(addr.BitLen(), 64))
	}
	return source
}

// A publicListener is for health checks and DNS, which authenticate nobody. Each connection counts as pending
// until it is closed.
type publicListener struct {
	net.Listener
	pending *pendingConns
}

func limitPending(l net.Listener) net.Listener {
	return publicListener{connlimit.Listener{Listener: l}, newPendingConns(64, 32, 100*time.Millisecond)}
}

func (l publicListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return &pendingConn{conn, l.pending.acquire(conn.RemoteAddr(), func() { conn.Close() })}, nil
}

type pendingConn struct {
	net.Conn
	release func()
}

func (c *pendingConn) Close() error {
	defer c.release()
	return c.Conn.Close()
}
