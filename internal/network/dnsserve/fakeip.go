package dnsserve

import (
	"encoding/binary"
	"net/netip"
	"strings"
	"sync"

	"github.com/miekg/dns"

	"github.com/postern/postern/policy"
)

// TTL is the lifetime of an answer in seconds. It is short so that a client soon asks, and is logged, again.
const TTL = 60

// FakeIPs gives each host name an IPv4 address of its own, so that the destination
// of a connection tells which name the client looked up. No address is ever reused,
// so a client's cached answer can't come to mean another host. The zero value is
// empty, and it is safe for concurrent use.
type FakeIPs struct {
	mu           sync.RWMutex
	first, count uint32
	hosts        []policy.Host
	indexOf      map[policy.Host]uint32
}

// Assign returns the fake IP of h, or false if the range is used up. The first call
// fixes the range, and later values of from are ignored.
func (f *FakeIPs) Assign(h policy.Host, from netip.Prefix) (netip.Addr, bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.indexOf == nil {
		// In the default range, the second address is the sandbox's own.
		f.first, f.count = binary.BigEndian.Uint32(from.Masked().Addr().AsSlice())+2, 1<<(32-from.Bits())-3
		f.indexOf = map[policy.Host]uint32{}
	}
	i, ok := f.indexOf[h]
	if !ok {
		if i = uint32(len(f.hosts)); i == f.count {
			return netip.Addr{}, false
		}
		f.indexOf[h], f.hosts = i, append(f.hosts, h)
	}
	return netip.AddrFromSlice(binary.BigEndian.AppendUint32(nil, f.first+i))
}

// Lookup returns the host that addr was assigned to.
func (f *FakeIPs) Lookup(addr netip.Addr) (policy.Host, bool) {
	if addr = addr.Unmap(); !addr.Is4() {
		return policy.Host{}, false
	}
	f.mu.RLock()
	defer f.mu.RUnlock()
	// An address below the first wraps round to a large index.
	if i := binary.BigEndian.Uint32(addr.AsSlice()) - f.first; i < uint32(len(f.hosts)) {
		return f.hosts[i], true
	}
	return policy.Host{}, false
}

// AnswerReverse reports whether q asks about the in-addr.arpa name of a fake IP.
// If it does, AnswerReverse has put the answer in reply.
func (f *FakeIPs) AnswerReverse(q dns.Question, reply *dns.Msg) bool {
	text, ok := strings.CutSuffix(strings.ToLower(q.Name), ".in-addr.arpa.")
	addr, err := netip.ParseAddr(text)
	if !ok || err != nil || !addr.Is4() {
		return false
	}
	b := addr.As4()
	host, ok := f.Lookup(netip.AddrFrom4([4]byte{b[3], b[2], b[1], b[0]}))
	if ok && q.Qtype == dns.TypePTR {
		header := dns.RR_Header{Name: q.Name, Rrtype: dns.TypePTR, Class: dns.ClassINET, Ttl: TTL}
		reply.Answer = []dns.RR{&dns.PTR{Hdr: header, Ptr: dns.Fqdn(host.String())}}
	}
	return ok
}
