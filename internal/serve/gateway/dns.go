package gateway

import (
	"net"
	"net/netip"

	"github.com/miekg/dns"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/explain"
	"github.com/postern/postern/internal/network/dnsserve"
	"github.com/postern/postern/policy"
)

const dnsTTL = 60

// A Resolver is a DNS server that answers only for the gateway's own names. That is all that clients need,
// because the proxy resolves every other name for them. A DNS packet can't be authenticated, so the Resolver
// forwards nothing and reveals nothing of the policy.
type Resolver struct {
	Gateway   *Gateway
	Addresses []netip.Addr // the answers for the names in the gateway's certificate
}

// ServePackets answers on a UDP socket until that is closed.
func (r Resolver) ServePackets(c net.PacketConn) error {
	return dnsserve.Packets(c, dns.MinMsgSize, r.ServeDNS)
}

// ServeStream answers on a TCP listener until that is closed.
func (r Resolver) ServeStream(l net.Listener) error {
	return (&dns.Server{Listener: limitPending(l), Handler: r}).ActivateAndServe()
}

// ServeDNS answers one query.
func (r Resolver) ServeDNS(w dns.ResponseWriter, query *dns.Msg) {
	defer explain.RecoverPanic(r.Gateway.lookups.Write, audit.Event{Kind: audit.DNS, Door: audit.GatewayDoor})
	reply := new(dns.Msg).SetReply(query)
	// Stub resolvers skip a server that says that it does not recurse.
	reply.Authoritative, reply.RecursionAvailable = true, true
	if query.IsEdns0() != nil {
		reply.SetEdns0(dns.MinMsgSize, false)
	}
	if query.Opcode != dns.OpcodeQuery || len(query.Question) != 1 {
		reply.Rcode = dns.RcodeNotImplemented
	} else {
		r.answer(w.RemoteAddr(), query.Question[0], reply)
	}
	reply.Truncate(dns.MinMsgSize)
	_ = w.WriteMsg(reply) // a client that has gone needs no answer
}

func (r Resolver) answer(from net.Addr, q dns.Question, reply *dns.Msg) {
	host, err := policy.ParseHost(q.Name)
	if err == nil && q.Qclass == dns.ClassINET && r.Gateway.isOwnName(host) {
		header := dns.RR_Header{Name: q.Name, Rrtype: q.Qtype, Class: dns.ClassINET, Ttl: dnsTTL}
		addresses := r.Addresses
		if host.IsLocalhost() {
			addresses = []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1})}
		}
		for _, addr := range addresses {
			if q.Qtype == dns.TypeA && addr.Is4() {
				reply.Answer = append(reply.Answer, &dns.A{Hdr: header, A: addr.AsSlice()})
			} else if q.Qtype == dns.TypeAAAA && addr.Is6() {
				reply.Answer = append(reply.Answer, &dns.AAAA{Hdr: header, AAAA: addr.AsSlice()})
			}
		}
		return
	}
	e := audit.Event{
		Kind: audit.DNS, Door: audit.GatewayDoor, Host: q.Name, Type: dns.Type(q.Qtype).String(), Address: from.String(),
		Decision: audit.Deny, Reason: audit.Unidentified, Message: "use the proxy, which looks names up",
	}
	if err == nil {
		e.Host = host.String()
	}
	_, _ = r.Gateway.lookups.Write(e) // the lookup is refused either way
	reply.Rcode = dns.RcodeNameError
	if opt := reply.IsEdns0(); opt != nil {
		opt.Option = append(opt.Option, &dns.EDNS0_EDE{InfoCode: dns.ExtendedErrorCodeBlocked, ExtraText: "postern: use the proxy"})
	}
}
