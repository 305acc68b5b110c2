package policy

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"github.com/postern/postern/internal/format/addrclass"
)

// DecideAddress says whether an allowed target may be dialled at addr. own
// lists this machine's addresses, which count as private.
//
// A non-public address needs a rule that both allows the traffic and covers the address. For a request, pass
// Decision.Grants as grants. For a tunnel, pass nil, which means the rules that allow all traffic to t.
func (p *Policy) DecideAddress(t Target, grants []*Rule, addr netip.Addr, own []netip.Addr) Decision {
	tunnel := grants == nil
	if tunnel {
		grants = p.grants
	}
	applies := func(r *Rule) bool {
		return r.allows() && (!tunnel || !r.conditional()) && r.matches(t) && p.limits.permits(r, p.limits.deniesTarget(t))
	}
	addr = addr.Unmap().WithZone("")
	forms := []netip.Addr{addr}
	if inner, ok := addrclass.Wrapped(addr); ok {
		forms = append(forms, inner)
	}
	for _, form := range forms {
		if r := first(p.denies, func(r *Rule) bool { return r.deniesAddress(t, form) }); r != nil {
			d := byRule(r)
			d.Message = fmt.Sprintf("its address is %s, and %s", addr, d.Message)
			return d
		}
	}
	for _, form := range forms {
		class := addrclass.Of(form)
		what := fmt.Sprintf("a %s address", class)
		if class == addrclass.Public {
			if !slices.Contains(own, form) {
				continue
			}
			what = "this machine's own address"
		}
		over, everywhere := p.limits.deniesAddress(t, form, class), p.upstream.addresses
		if p.limits.blocks != nil && cmp.Or(over, p.limits.deniesUserRules()) != nil {
			everywhere = p.limits.admin.upstream.addresses
		}
		admits := func(r *Rule) bool {
			return applies(r) && (over == nil || r.position.byAdmin()) && (r.admits(t, form, class) || r.admits(t, addr, class))
		}
		forAll := covers(everywhere, form, class) && covers(p.limits.addresses, form, class)
		if first(grants, admits) != nil || t.Host.name != "" && !t.Host.IsLocalhost() && forAll {
			continue
		}
		if t.Host.name != "" && addrclass.IsFake(form) {
			what = "a reserved address of the kind that fake-IP VPNs make up"
		}
		message := fmt.Sprintf("%s is %s", addr, what)
		if t.Host.name != "" {
			message = fmt.Sprintf("it resolves to %s, %s", addr, what)
		}
		d := refuse(SpecialAddress, message)
		d.Rule = first(grants, applies)
		if over != nil && (d.Rule == nil || !d.Rule.position.byAdmin()) {
			d.Reason, d.Capped, d.Message = OverLimit, true, message+", and "+over.sentence("leaves that out")
		}
		return d
	}
	return Decision{Verdict: Allow, Reason: ByRule}
}

// deniesAddress reports whether a deny rule names an address that t leads to.
func (r *Rule) deniesAddress(t Target, addr netip.Addr) bool {
	if !r.inForce() {
		return false
	} else if r.conditional() && r.matches(t) {
		return false // Connections to t are inspected, and the rule is applied to each request.
	}
	resolved := Target{Host{addr: addr}, t.Port}
	return r.hosts.any(resolved.Host, func(e *entry) bool { return e.form != formAll && e.ports.has(t.Port) }) &&
		!r.except.has(resolved) && !r.except.has(t)
}

// admits reports whether a grant for t also covers a non-public address.
func (r *Rule) admits(t Target, addr netip.Addr, class addrclass.Class) bool {
	return covers(r.addresses, addr, class) || r.hosts.any(t.Host, func(e *entry) bool {
		named := covers([]netip.Prefix{e.prefix()}, addr, class) || e.name == localhost && t.Host.name == localhost && addr.IsLoopback()
		return named && e.ports.has(t.Port)
	})
}

func covers(prefixes []netip.Prefix, addr netip.Addr, class addrclass.Class) bool {
	return slices.ContainsFunc(prefixes, func(p netip.Prefix) bool {
		return p.Contains(addr) && (p.IsSingleIP() || !class.NeedsExactName())
	})
}
