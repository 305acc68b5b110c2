package dial

import (
	"context"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/miekg/dns"

	"github.com/postern/postern/policy"
)

// maxTTL bounds how long an answer outlasts a change of network.
const maxTTL = 30

// A question is a name, and the policy whose servers are asked.
type question struct {
	host   policy.Host
	policy *policy.Policy
}

// resolve keeps an answer for as long as its records say. Its addresses are still judged at each dial.
func (d *Dialer) resolve(ctx context.Context, q question) ([]netip.Addr, error) {
	if addrs, ok := d.resolved.Get(q); ok {
		return addrs, nil
	}
	var life lifetime
	addrs, err := resolve(ctx, q.host, q.policy.DNS().Servers, &life)
	if seconds := life.seconds(); err == nil && seconds > 0 {
		d.resolved.Put(q, addrs, time.Duration(seconds)*time.Second)
	}
	return addrs, err
}

// A lifetime is the shortest TTL in a look-up's replies, which Go's resolver does not tell.
type lifetime struct {
	starved atomic.Bool // a question was not put, for want of a descriptor

	mu       sync.Mutex
	shortest uint32
	known    bool
}

func (l *lifetime) seconds() uint32 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.shortest
}

func (l *lifetime) limit(seconds uint32) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.known || seconds < l.shortest {
		l.shortest, l.known = min(seconds, maxTTL), true
	}
}

// overhear has the replies on conn counted.
func (l *lifetime) overhear(conn net.Conn) net.Conn {
	if udp, ok := conn.(*net.UDPConn); ok {
		return overheard{udp, l}
	}
	l.limit(0) // a reply over TCP comes in parts
	return conn
}

type overheard struct {
	*net.UDPConn
	life *lifetime
}

func (o overheard) Read(p []byte) (int, error) {
	n, err := o.UDPConn.Read(p)
	var reply dns.Msg
	// An answer that lacks one IP version by accident is not worth keeping.
	if err != nil || reply.Unpack(p[:n]) != nil || reply.Rcode != dns.RcodeSuccess {
		o.life.limit(0)
	}
	for _, record := range reply.Answer {
		o.life.limit(record.Header().Ttl)
	}
	return n, err
}
