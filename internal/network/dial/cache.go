package dial

import (
	"context"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/miekg/dns"

	"github.com/postern/postern/policy"
)

// maxTTL is the most seconds for which an answer is cached, so that a change of network is soon noticed.
const maxTTL = 30

// A question is a cache key: a name, and the policy that says which name servers to ask.
type question struct {
	host   policy.Host
	policy *policy.Policy
}

// resolve caches an answer for the TTL of its records. The addresses are still checked at each dial.
func (d *Dialer) resolve(ctx context.Context, q question, log hclog.Logger) ([]netip.Addr, error) {
	if addrs, ok := d.resolved.Get(q); ok {
		if log != nil {
			log.Debug("resolved from the cache", "addresses", addrs)
		}
		return addrs, nil
	}
	var stats lookupStats
	start := time.Now()
	addrs, err := resolve(ctx, q.host, q.policy.DNS().Servers, &stats)
	if log != nil && err == nil {
		log.Debug("resolved", "addresses", addrs, "ttl", stats.seconds(), "took", time.Since(start))
	}
	if seconds := stats.seconds(); err == nil && seconds > 0 {
		d.resolved.Put(q, addrs, time.Duration(seconds)*time.Second)
	}
	return addrs, err
}

// lookupStats collects what Go's resolver does not report about a look-up, above all its shortest TTL.
type lookupStats struct {
	starved atomic.Bool // a query was not sent, because descriptors had run out

	mu       sync.Mutex
	shortest uint32
	known    bool
}

func (l *lookupStats) seconds() uint32 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.shortest
}

func (l *lookupStats) noteTTL(seconds uint32) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.known || seconds < l.shortest {
		l.shortest, l.known = min(seconds, maxTTL), true
	}
}

// observe wraps a connection to a name server so that the TTLs in its replies are noted.
func (l *lookupStats) observe(conn net.Conn) net.Conn {
	if udp, ok := conn.(*net.UDPConn); ok {
		return observedConn{udp, l}
	}
	l.noteTTL(0) // a reply over TCP arrives in pieces, so it is not parsed or cached
	return conn
}

type observedConn struct {
	*net.UDPConn
	stats *lookupStats
}

func (o observedConn) Read(p []byte) (int, error) {
	n, err := o.UDPConn.Read(p)
	var reply dns.Msg
	// After a failure the answer may lack one IP version's addresses, so it is not cached.
	if err != nil || reply.Unpack(p[:n]) != nil || reply.Rcode != dns.RcodeSuccess {
		o.stats.noteTTL(0)
	}
	for _, record := range reply.Answer {
		o.stats.noteTTL(record.Header().Ttl)
	}
	return n, err
}
