package policy

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/postern/postern/internal/format/addrclass"
	"github.com/postern/postern/policy/internal/hclfile"
)

// DNS is the merged dns blocks.
type DNS struct {
	Servers []netip.AddrPort // Servers replace the system's DNS servers.
	Forward []string         // Forward lists the record types that are forwarded, in upper case.
	Range   netip.Prefix     // Range is where fake IPs come from.
}

// DNS returns the DNS settings, with the default range filled in.
func (p *Policy) DNS() DNS {
	d := DNS{slices.Clone(p.dns.Servers), slices.Clone(p.dns.Forward), p.dns.Range}
	if !d.Range.IsValid() {
		d.Range = addrclass.FakeRange()
	}
	return d
}

func (f *fileLoader) readDNS(b *hclfile.Block) {
	d := &f.policy.dns
	for _, item := range b.Get("servers").List() {
		t, err := ParseTarget(item.Text, 53)
		if err != nil || !t.Host.addr.IsValid() {
			f.Fail(item.Line, fmt.Sprintf(`%.100q: a server is an address, as in "10.0.0.2" or "10.0.0.2:5353"`, item.Text))
		}
		d.Servers = append(d.Servers, netip.AddrPortFrom(t.Host.addr, t.Port))
	}
	// Other types would reveal real addresses, or could let a client hide the server's name from the proxy.
	types := []string{"SRV", "TXT", "MX", "NS", "SOA", "CAA", "CNAME", "NAPTR", "SSHFP", "TLSA"}
	for _, item := range b.Get("forward").List() {
		name := strings.ToUpper(item.Text)
		if name == "A" || name == "AAAA" {
			f.Fail(item.Line, "addresses need no forwarding: an allowed name gets a fake IP address")
		} else if !slices.Contains(types, name) {
			f.Fail(item.Line, fmt.Sprintf("%.100q can't be forwarded; %s", item.Text, hclfile.Suggest(name, types)))
		}
		d.Forward = append(d.Forward, name)
	}
	if v := b.Get("range"); v.Present() {
		d.Range, f.rangeAt = readRange(v), f.at(v.Line)
	}
	b.Finish()
}

func readRange(v hclfile.Value) netip.Prefix {
	text := v.Text()
	p, err := parsePrefix(text)
	switch first := p.Addr(); {
	case text == "":
	case err != nil:
		v.Fail(fmt.Sprintf("%.100q: %v", text, err))
	case !first.Is4() || p.Bits() < 15 || p.Bits() > 24:
		v.Fail(`range takes IPv4 addresses, from a /24 up to a /15, as in "100.100.0.0/16"`)
	case first.As4()[0] == 0 || !first.IsGlobalUnicast() || p.Contains(netip.AddrFrom4([4]byte{255, 255, 255, 255})):
		v.Fail("clients can't connect to this range as to a host; choose another")
	}
	return p
}

// checkRange refuses a range of fake IPs that overlaps addresses in a rule, because a connection to such an
// address would go to another host.
func (l *loader) checkRange() {
	if l.running != nil && l.rangeAt.Layer == Admin && l.policy.dns.Range != l.running.dns.Range {
		return // The new range waits for a restart, and a user's rule must not block the admin's new file.
	}
	for _, r := range l.policy.grants {
		if l.running != nil && r.position.Layer == Admin && l.rangeAt.Layer != Admin {
			continue // A user's range must not block the admin's new file either.
		}
		if l.policy.dns.Range.IsValid() && slices.ContainsFunc(r.hosts.entries, func(e entry) bool { return e.prefix().Bits() > 0 && e.prefix().Overlaps(l.policy.dns.Range) }) {
			l.problems = append(l.problems, problemAt(l.rangeAt, "range overlaps the addresses in %s; choose another", r.id))
		}
	}
}

// DecideForward says whether a DNS query for a record type such as "TXT" may go to a real server. A grant
// must name the host exactly, because any label that the client chooses could carry data out.
func (p *Policy) DecideForward(h Host, recordType string) Decision {
	if !slices.Contains(p.dns.Forward, recordType) {
		return refuse(NoRule, "the policy's dns block does not forward "+recordType)
	}
	names := []Host{h}
	if i := slices.IndexFunc(services, func(s string) bool { return strings.HasPrefix(h.name, s) }); i >= 0 && recordType == "SRV" {
		names = append(names, Host{name: h.name[len(services[i]):]})
	}
	for _, name := range names {
		if d := p.DecideName(name); d.Verdict != Allow && (d.Reason == ByRule || d.Capped && name == names[len(names)-1]) {
			return d
		}
		if r := first(p.asks, func(r *Rule) bool { return !r.conditional() && r.matchesEveryPort(name) }); r != nil {
			return byRule(r)
		}
		if r := first(p.grants, func(r *Rule) bool {
			return r.allows() && r.matchesSomePort(name) && p.limits.permits(r, p.limits.deniesName(name)) && r.hosts.any(name, func(e *entry) bool { return e.name == name.name })
		}); r != nil {
			return byRule(r)
		}
	}
	return refuse(NoRule, recordType+" is forwarded only for a name that a rule spells out")
}

// services are the prefixes that an SRV query may put before an allowed name.
var services = []string{
	"_http._tcp.", "_https._tcp.", "_grpc._tcp.", "_grpclb._tcp.", "_mongodb._tcp.", "_mysql._tcp.", "_mysqlx._tcp.",
	"_postgresql._tcp.", "_redis._tcp.", "_etcd-client._tcp.", "_etcd-client-ssl._tcp.", "_ldap._tcp.", "_ldaps._tcp.",
	"_kerberos._tcp.", "_kerberos._udp.", "_sip._tcp.", "_sips._tcp.", "_xmpp-client._tcp.", "_imaps._tcp.", "_submission._tcp.",
}
