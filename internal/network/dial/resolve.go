package dial

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"strings"
	"syscall"
	"time"

	"github.com/miekg/dns"

	"github.com/postern/postern/internal/network/connlimit"
	"github.com/postern/postern/policy"
)

// serverTimeout is how long one name server has before the next is asked.
const serverTimeout = 2 * time.Second

// resolve asks the servers, or if there are none, the system's.
func resolve(ctx context.Context, h policy.Host, servers []netip.AddrPort, life *lifetime) ([]netip.Addr, error) {
	addrs, err := askInTurn(ctx, h, servers, life)
	// Go's resolver hides the cause, and would settle for the addresses of one IP version.
	if life.starved.Load() {
		return nil, syscall.EMFILE
	}
	return addrs, err
}

func askInTurn(ctx context.Context, h policy.Host, servers []netip.AddrPort, life *lifetime) ([]netip.Addr, error) {
	if h.Addr().IsValid() {
		return []netip.Addr{h.Addr()}, nil
	}
	if h.IsLocalhost() {
		return []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()}, nil
	}
	name := h.String()
	if strings.Contains(name, ".") {
		// Otherwise a search domain could turn it into a name that nobody allowed.
		name += "."
	}
	// With no server given, the resolver's own choice is dialled.
	resolverAt := func(server netip.AddrPort) *net.Resolver {
		return &net.Resolver{PreferGo: true, Dial: func(ctx context.Context, network, address string) (net.Conn, error) {
			if server.IsValid() {
				address = server.String()
			}
			conn, err := connlimit.Dialer().DialContext(ctx, network, address)
			if err != nil {
				if connlimit.Lacking(err) {
					life.starved.Store(true)
				}
				return nil, err
			}
			return life.overhear(conn), nil
		}}
	}
	if len(servers) == 0 {
		return lookUp(ctx, resolverAt(netip.AddrPort{}), name)
	}
	var failure error
	for i, server := range servers {
		limit := serverTimeout
		if i == len(servers)-1 {
			limit = timeout
		}
		ctx, cancel := context.WithTimeout(ctx, limit)
		addrs, err := lookUp(ctx, resolverAt(server), name)
		cancel()
		if e, _ := errors.AsType[*net.DNSError](err); err == nil || e != nil && e.IsNotFound {
			return addrs, err
		}
		failure = err
	}
	return nil, failure
}

func lookUp(ctx context.Context, r *net.Resolver, name string) ([]netip.Addr, error) {
	addrs, err := r.LookupNetIP(ctx, "ip", name)
	if err == nil && len(addrs) == 0 {
		err = &net.DNSError{Err: "no address", Name: name, IsNotFound: true}
	}
	return addrs, err
}

// glance is resolve for where DNS may be closed. It doesn't wait long, and
// remembers a failure too, so that not every connection waits. Its error is
// a want of descriptors, which a client can cause and so must gain nothing by.
func (d *Dialer) glance(ctx context.Context, h policy.Host) ([]netip.Addr, error) {
	addrs, known := d.glanced.Get(h)
	if !known {
		servers := d.Policy().DNS().Servers
		// A client that leaves must not be able to have a failure remembered.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), serverTimeout*time.Duration(max(1, len(servers))))
		defer cancel()
		var err error
		if addrs, err = resolve(ctx, h, servers, new(lifetime)); connlimit.Lacking(err) {
			return nil, err
		}
		d.glanced.Put(h, addrs, time.Minute)
	}
	return addrs, nil
}

// Ask puts a question of its own making to the servers, or if there are none,
// to the system's. So nothing but the name and the type comes from a client.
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
