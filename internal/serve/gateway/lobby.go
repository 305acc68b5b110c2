package gateway

import (
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/postern/postern/internal/network/connlimit"
)

// A lobby bounds the connections of those who have proved nothing. When it is
// full, a newcomer takes the oldest seat of the address that has the most, so
// that holding seats keeps nobody else out.
type lobby struct {
	seats chan struct{}
	// patience is how long a seat is safe, so that a burst of clients only waits.
	patience time.Duration

	mu    sync.Mutex
	taken map[netip.Prefix][]*seat // the oldest first
}

type seat struct {
	since time.Time
	evict func()
}

// newLobby has at most that many seats, and at most one in so many of the descriptors.
func newLobby(most, oneIn int, patience time.Duration) *lobby {
	const least = 4
	return &lobby{seats: make(chan struct{}, max(least, min(most, connlimit.Size()/oneIn))), patience: patience, taken: map[netip.Prefix][]*seat{}}
}

// enter waits for a seat. evict must soon lead to a call of leave.
func (l *lobby) enter(from net.Addr, evict func()) (leave func()) {
	for seated := false; !seated; {
		var retry <-chan time.Time
		if len(l.seats) == cap(l.seats) {
			retry = time.After(l.makeRoom())
		} else {
			retry = time.After(l.patience) // another listener may take the last seat
		}
		select {
		case l.seats <- struct{}{}:
			seated = true
		case <-retry:
		}
	}
	source, s := sourceOf(from), &seat{time.Now(), evict}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.taken[source] = append(l.taken[source], s)
	return sync.OnceFunc(func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		if l.taken[source] = slices.DeleteFunc(l.taken[source], func(other *seat) bool { return other == s }); len(l.taken[source]) == 0 {
			delete(l.taken, source)
		}
		<-l.seats
	})
}

// makeRoom evicts somebody if it may, and returns when to try again.
func (l *lobby) makeRoom() time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	var most []*seat
	for _, seats := range l.taken {
		if len(seats) > len(most) || len(seats) == len(most) && seats[0].since.Before(most[0].since) {
			most = seats
		}
	}
	if most != nil {
		if wait := l.patience - time.Since(most[0].since); wait > 0 {
			return wait
		}
		go most[0].evict()
	}
	return l.patience
}

// sourceOf counts an IPv6 network as one address, and all Unix peers as one.
func sourceOf(from net.Addr) (source netip.Prefix) {
	if tcp, ok := from.(*net.TCPAddr); ok {
		addr := tcp.AddrPort().Addr().Unmap()
		source, _ = addr.Prefix(min(addr.BitLen(), 64))
	}
	return source
}

// A publicListener is for a service that asks for no identity and answers at once.
type publicListener struct {
	net.Listener
	lobby *lobby
}

func public(l net.Listener) net.Listener {
	return publicListener{connlimit.Listener{Listener: l}, newLobby(64, 32, 100*time.Millisecond)}
}

func (l publicListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return &seatedConn{conn, l.lobby.enter(conn.RemoteAddr(), func() { conn.Close() })}, nil
}

type seatedConn struct {
	net.Conn
	leave func()
}

func (c *seatedConn) Close() error {
	defer c.leave()
	return c.Conn.Close()
}
