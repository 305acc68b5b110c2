package dial

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/miekg/dns"

	"github.com/postern/postern/internal/network/connlimit"
	"github.com/postern/postern/policy"
)

// serverTimeout is how long one name server has before the next is asked.
const serverTimeout = 2 * time.Second

// resolve looks h up at the given name servers, or at the system's if there are none.
func resolve(ctx context.Context, h policy.Host, servers []netip.AddrPort, stats *lookupStats) ([]netip.Addr, error) {
	addrs, err := askInTurn(ctx, h, servers, stats)
	// Go's resolver would hide this cause, and might return the addresses of only one IP version.
	if stats.starved.Load() {
		return nil, syscall.EMFILE
	}
	return addrs, err
}

func askInTurn(ctx context.Context, h policy.Host, servers []netip.AddrPort, stats *lookupStats) ([]netip.Addr, error) {
	if h.Addr().IsValid() {
		return []netip.Addr{h.Addr()}, nil
	}
	if h.IsLocalhost() {
		return []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()}, nil
	}
	name := h.String()
	if strings.Contains(name, ".") {
		// The final dot keeps a search domain from turning this into a name that nobody allowed.
		name += "."
	}
	if len(servers) == 0 {
		return lookUp(ctx, name, netip.AddrPort{}, stats)
	}
	var failure error
	for i, server := range servers {
		wait := serverTimeout
		if i == len(servers)-1 {
			wait = timeout
		}
		ctx, cancel := context.WithTimeout(ctx, wait)
		addrs, err := lookUp(ctx, name, server, stats)
		cancel()
		if e, _ := errors.AsType[*net.DNSError](err); err == nil || e != nil && e.IsNotFound {
			return addrs, err
		}
		failure = err
	}
	return nil, failure
}

// lookUp asks one name server, or the resolver's own choice if server is the zero value.
func lookUp(ctx context.Context, name string, server netip.AddrPort, stats *lookupStats) ([]netip.Addr, error) {
	r := &net.Resolver{PreferGo: true, Dial: func(ctx context.Context, network, address string) (net.Conn, error) {
		if server.IsValid() {
			address = server.String()
		}
		conn, err := connlimit.Dialer().DialContext(ctx, network, address)
		if err != nil {
			if connlimit.Lacking(err) {
				stats.starved.Store(true)
			}
			return nil, err
		}
		return stats.observe(conn), nil
	}}
	addrs, err := r.LookupNetIP(ctx, "ip", name)
	if err == nil && len(addrs) == 0 {
		err = &net.DNSError{Err: "no address", Name: name, IsNotFound: true}
	}
	return addrs, err
}

// resolveProxied is resolve for a network where outside DNS may be blocked. It gives up quickly,
// returns no addresses after a failure, and caches that too. Its only error is a shortage of
// descriptors: a client can cause one, so it must not switch the address guard off.
func (d *Dialer) resolveProxied(ctx context.Context, h policy.Host) ([]netip.Addr, error) {
	addrs, known := d.proxied.Get(h)
	if !known {
		servers := d.Policy().DNS().Servers
		// Ignore cancellation, or a client could get a failure cached by disconnecting.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), serverTimeout*time.Duration(max(1, len(servers))))
		defer cancel()
		var err error
		if addrs, err = resolve(ctx, h, servers, new(lookupStats)); connlimit.Lacking(err) {
			return nil, err
		}
		d.proxied.Put(h, addrs, time.Minute)
	}
	return addrs, nil
}

// Ask queries the given name servers, or the system's if there are none. It builds a fresh
// query, so that nothing but the name and the type can come from a client.
func Ask(h policy.Host, recordType uint16, servers []netip.AddrPort) (*dns.Msg, error) {
	var addresses []string
	for _, server := range servers {
		addresses = append(addresses, server.String())
	}
	if addresses == nil {
		var err error
		if addresses, err = systemServers(); err != nil {
			return nil, err
		}
	}
	dialer := connlimit.Dialer()
	dialer.Timeout = serverTimeout
	query := new(dns.Msg).SetQuestion(dns.Fqdn(h.String()), recordType).SetEdns0(1232, false)
	for _, address := range addresses {
		reply, _, err := (&dns.Client{Dialer: dialer, Timeout: serverTimeout}).Exchange(query, address)
		if reply != nil && reply.Truncated {
			reply, _, err = (&dns.Client{Net: "tcp", Dialer: dialer, Timeout: serverTimeout}).Exchange(query, address)
		}
		if err == nil && (reply.Rcode == dns.RcodeSuccess || reply.Rcode == dns.RcodeNameError) {
			return reply, nil
		}
	}
	return nil, errors.New("no name server answered")
}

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
