// Package dnsfilter is the resolver inside a sandbox.
//
// A name that the policy might allow gets a stand-in address; when a connection
// to that address arrives, the proxy asks Lookup which name it stands for. Every
// other name is NXDOMAIN. Nothing is forwarded but the record types that the
// policy's dns block lists, for the names that it spells out.
package dnsfilter

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/miekg/dns"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/explain"
	"github.com/postern/postern/internal/network/connlimit"
	"github.com/postern/postern/internal/network/dial"
	"github.com/postern/postern/internal/network/dnsserve"
	"github.com/postern/postern/internal/util/peer"
	"github.com/postern/postern/internal/util/ttlmap"
	"github.com/postern/postern/policy"
)

const (
	// udpSize is the largest packet that is taken or offered.
	udpSize = 1232
	// maxForwarded keeps a dead name server from holding up the questions that need none.
	maxForwarded = dnsserve.MaxAtOnce / 2
)

// A Filter answers DNS questions. Set Policy and Record before use.
type Filter struct {
	// Policy returns the current policy.
	Policy func() *policy.Policy
	// Record logs a decision. If it fails, the answer is SERVFAIL.
	Record func(audit.Event) (uint64, error)
	// Program names the process behind a client that is refused, and behind every
	// client if the policy records programs. It may be nil.
	Program func(client net.Addr) string

	streams, forwarded connlimit.Quota
	fakeIPs            dnsserve.FakeIPs
	expected           ttlmap.Map[policy.Host, *policy.Rule]
}

// ServePackets answers on a UDP socket until that is closed.
func (f *Filter) ServePackets(c net.PacketConn) error {
	return dnsserve.Packets(c, udpSize, f.handle)
}

// ServeStream answers on a TCP listener until that is closed.
func (f *Filter) ServeStream(l net.Listener) error {
	return (&dns.Server{Listener: streamListener{l, f}, Handler: dns.HandlerFunc(f.handle)}).ActivateAndServe()
}

// Lookup returns the name that a stand-in address was given out for.
func (f *Filter) Lookup(addr netip.Addr) (policy.Host, bool) { return f.fakeIPs.Lookup(addr) }

// Expect gives h a stand-in for a while even if no rule names it, as a redirect
// that r follows leads there.
func (f *Filter) Expect(h policy.Host, r *policy.Rule, within time.Duration) {
	f.expected.Put(h, r, within)
}

func (f *Filter) handle(w dns.ResponseWriter, query *dns.Msg) {
	// The server recovers from nothing, and one question must not end the run.
	defer func() {
		if v := recover(); v != nil {
			e := audit.Event{Kind: audit.DNS}
			if len(query.Question) > 0 {
				e.Host = strings.TrimSuffix(query.Question[0].Name, ".")
			}
			explain.RecordPanic(v, f.Record, e)
			_ = w.WriteMsg(new(dns.Msg).SetRcode(query, dns.RcodeServerFailure))
		}
	}()
	reply := new(dns.Msg).SetReply(query)
	reply.RecursionAvailable = true
	size := dns.MinMsgSize
	if opt := query.IsEdns0(); opt != nil {
		reply.SetEdns0(udpSize, false)
		size = int(opt.UDPSize())
	}
	switch {
	case query.Opcode != dns.OpcodeQuery:
		reply.Rcode = dns.RcodeNotImplemented
	case len(query.Question) != 1:
		reply.Rcode = dns.RcodeFormatError
	default:
		f.answer(w.RemoteAddr(), query.Question[0], reply)
	}
	if w.LocalAddr().Network() == "udp" {
		reply.Truncate(size)
	}
	// A client that has gone needs no answer.
	_ = w.WriteMsg(reply)
}

func (f *Filter) answer(client net.Addr, q dns.Question, reply *dns.Msg) {
	if f.fakeIPs.AnswerReverse(q, reply) {
		return
	}
	header := dns.RR_Header{Name: q.Name, Rrtype: q.Qtype, Class: dns.ClassINET, Ttl: dnsserve.TTL}
	pol := f.Policy()
	host, e, forward := f.decide(pol, q)
	var addr netip.Addr
	if !e.Blocked() && q.Qtype == dns.TypeA {
		var ok bool
		if isInside(host) {
			addr = netip.AddrFrom4([4]byte{127, 0, 0, 1})
		} else if addr, ok = f.fakeIPs.Assign(host, pol.DNS().Range); !ok {
			e.Decision, e.Reason, e.Message = audit.Deny, audit.TooMany, "this run has used up its stand-in addresses"
		}
	}
	if forward && f.forwarded.Take(maxForwarded) {
		defer f.forwarded.Give()
	} else if forward {
		e.Decision, e.Reason = audit.Deny, audit.TooMany
		e.Message = fmt.Sprintf("%d questions are waiting for a name server, which is the most; try again", maxForwarded)
	}
	if f.Program != nil && !e.Blocked() && pol.Recording().Exec {
		e.Program = f.Program(peer.Addr{Addr: client})
	} else if f.Program != nil && e.Blocked() {
		e.Program = f.Program(client)
	}
	if _, err := f.Record(e); err != nil {
		reply.Rcode = dns.RcodeServerFailure
		return
	}
	switch {
	case e.Blocked():
		if reply.Rcode = dns.RcodeNameError; forward {
			reply.Rcode = dns.RcodeServerFailure // a client would remember NXDOMAIN
		}
		if opt := reply.IsEdns0(); opt != nil {
			text := "postern: " + e.Message
			opt.Option = append(opt.Option, &dns.EDNS0_EDE{InfoCode: dns.ExtendedErrorCodeBlocked, ExtraText: text[:min(len(text), 200)]})
		}
	case forward:
		relay(header, host, pol.DNS().Servers, reply)
	case addr.IsValid():
		reply.Answer = []dns.RR{&dns.A{Hdr: header, A: addr.AsSlice()}}
	}
}

func (f *Filter) decide(pol *policy.Policy, q dns.Question) (host policy.Host, e audit.Event, forward bool) {
	e = audit.Event{Kind: audit.DNS, Host: q.Name, Type: dns.Type(q.Qtype).String()}
	// A name arrives escaped, and ParseHost takes no backslash: so a label with
	// a dot in it can't pass for two.
	host, err := policy.ParseHost(q.Name)
	if err != nil || q.Qclass != dns.ClassINET {
		e.Decision, e.Reason, e.Message = audit.Deny, audit.InvalidInput, "it is not the name of a host"
		return host, e, false
	}
	e.Host = host.String()
	if isInside(host) {
		e.Decision, e.Reason = audit.Allow, audit.Local
		return host, e, false
	}
	d := pol.DecideName(host)
	if slices.Contains(pol.DNS().Forward, e.Type) || q.Qtype == dns.TypeSRV || q.Qtype == dns.TypeTXT {
		asked := pol.DecideForward(host, e.Type)
		if asked.Verdict == policy.Allow {
			asked.Message = "forwarded"
			return host, explain.Decided(e, asked), true
		}
		// NXDOMAIN would say that the name has no address either.
		d.Message = cmp.Or(d.Message, asked.Message)
	}
	if r, ok := f.expected.Get(host); ok && d.Reason == policy.NoRule {
		return host, explain.Decided(e, explain.Redirected(r)), false
	}
	return host, explain.Decided(e, d), false
}

// isInside reports whether h stands for the sandbox's own loopback, which needs no rule.
func isInside(h policy.Host) bool {
	return h.IsLocalhost() || strings.HasSuffix(h.String(), ".localhost")
}

// relay answers with a real server's records of the type that was asked for.
// Aliases on the way, and addresses that come along, mean nothing inside.
func relay(header dns.RR_Header, host policy.Host, servers []netip.AddrPort, reply *dns.Msg) {
	answer, err := dial.Ask(host, header.Rrtype, servers)
	if err != nil {
		reply.Rcode = dns.RcodeServerFailure
		return
	}
	reply.Rcode = answer.Rcode
	for _, record := range answer.Answer {
		if record.Header().Rrtype == header.Rrtype {
			record.Header().Name = header.Name
			reply.Answer = append(reply.Answer, record)
		}
	}
}
