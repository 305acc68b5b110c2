// Package addrclass sorts IP addresses into public and special ones.
package addrclass

import (
	"net/netip"
	"sync"
)

// A Class says what kind of address something is, in words that fit a message.
type Class string

// These are the classes. Documentation ranges count as Public, because they are routed nowhere.
const (
	Public    Class = "public"
	Loopback  Class = "loopback"
	Private   Class = "private"
	Shared    Class = "shared"
	LinkLocal Class = "link-local"
	Metadata  Class = "cloud metadata"
	Multicast Class = "multicast"
	Reserved  Class = "reserved"
)

// NeedsExactName reports whether a rule must name an address of this class exactly, and not as part of a
// range.
func (c Class) NeedsExactName() bool { return c == LinkLocal || c == Metadata }

type row struct {
	prefix netip.Prefix
	class  Class
}

// table is read from the top; the first row that holds an address decides.
var table = sync.OnceValue(func() []row {
	p := netip.MustParsePrefix
	return []row{
		{p("169.254.169.254/32"), Metadata},
		{p("100.100.100.200/32"), Metadata}, // Alibaba
		{p("168.63.129.16/32"), Metadata},   // Azure
		{p("192.0.0.192/32"), Metadata},     // Oracle
		{p("fd00:ec2::/64"), Metadata},      // AWS
		{p("fd20:ce::254/128"), Metadata},   // Google
		{p("fd00:c1::a9fe:a9fe/128"), Metadata},

		{p("0.0.0.0/8"), Reserved},
		{p("10.0.0.0/8"), Private},
		{p("100.64.0.0/10"), Shared},
		{p("127.0.0.0/8"), Loopback},
		{p("169.254.0.0/16"), LinkLocal},
		{p("172.16.0.0/12"), Private},
		{p("192.0.0.0/24"), Reserved},
		{p("192.88.99.0/24"), Reserved},
		{p("192.168.0.0/16"), Private},
		{FakeRange(), Reserved},
		{p("224.0.0.0/4"), Multicast},
		{p("240.0.0.0/4"), Reserved},
		{p("0.0.0.0/0"), Public},

		{p("::1/128"), Loopback},
		{p("64:ff9b::/96"), Public}, // judged by the address that it wraps
		{p("2001::/23"), Reserved},
		{p("2000::/3"), Public},
		{p("fc00::/7"), Private},
		{p("fe80::/10"), LinkLocal},
		{p("fec0::/10"), Private},
		{p("ff00::/8"), Multicast},
	}
})

// Of returns the class of addr itself. See also Wrapped.
func Of(addr netip.Addr) Class {
	addr = addr.Unmap().WithZone("")
	for _, r := range table() {
		if r.prefix.Contains(addr) {
			return r.class
		}
	}
	return Reserved
}

// FakeRange returns the range that is reserved for benchmarks. postern takes its fake IPs from it, and so do
// some VPNs.
func FakeRange() netip.Prefix { return netip.PrefixFrom(netip.AddrFrom4([4]byte{198, 18, 0, 0}), 15) }

// IsFake reports whether addr is in FakeRange.
func IsFake(addr netip.Addr) bool { return FakeRange().Contains(addr.Unmap()) }

// Wrapped returns the IPv4 address that a translator or relay would deliver
// an IPv6 address to.
func Wrapped(addr netip.Addr) (netip.Addr, bool) {
	if !addr.Is6() {
		return netip.Addr{}, false
	}
	b := addr.As16()
	s := string(b[:])
	const zeros = "\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00"
	switch {
	case s[:2] == "\x20\x02": // 6to4
		return netip.AddrFrom4([4]byte(b[2:6])), true
	case s[:4] == "\x20\x01\x00\x00": // Teredo stores the address inverted
		return netip.AddrFrom4([4]byte{^b[12], ^b[13], ^b[14], ^b[15]}), true
	case s[:4] == "\x00\x64\xff\x9b", // NAT64
		addr.Is4In6(),
		s[:12] == zeros && b[12] != 0, // IPv4-compatible
		s[:8] == zeros[:8] && s[8:12] == "\xff\xff\x00\x00", // SIIT
		b[8]&^2 == 0 && s[9:12] == "\x00\x5e\xfe":           // ISATAP
		return netip.AddrFrom4([4]byte(b[12:])), true
	}
	return netip.Addr{}, false
}
