package policy

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/postern/postern/internal/format/addrclass"
)

// A Cap is a rule or setting that the admin's limit disables, wholly or in part.
type Cap struct {
	Position Position
	Rule     *Rule // Rule is nil for a setting.
	Whole    bool  // Whole is true if nothing of it is left in force.
	Message  string
}

func inactive(r *Rule, b *limitBlock, why string) Cap {
	return Cap{Position: r.position, Rule: r, Whole: true, Message: r.id + " is inactive, as " + b.sentence(why)}
}

func partly(r *Rule, why string) Cap {
	return Cap{Position: r.position, Rule: r, Message: r.id + " is partly inactive, as " + why}
}

// Capped returns Settings.Dropped, and also the rules that the limit narrows or disables. It is for reports
// only, and compares patterns, so it may call a rule partly inactive that is wholly so.
func (p *Policy) Capped() []Cap {
	caps := slices.Clone(p.limits.dropped)
	add := func(within *Policy, rules []*Rule) {
		for _, r := range rules {
			if r.kind.restricts() || r.retired || r.position.byAdmin() {
				continue
			}
			if c, capped := within.capOf(r); capped {
				caps = append(caps, c)
			}
		}
	}
	add(p, p.grants)
	for _, c := range p.Clients() {
		add(c.Policy, c.Rules())
	}
	return caps
}

func (p *Policy) capOf(r *Rule) (Cap, bool) {
	if b := p.limits.deniesUserRules(); b != nil && r.position.Layer != Admin {
		return inactive(r, b, takesNoRule), true
	}
	var narrower *limitBlock
	alive := false
	for _, e := range r.hosts.entries {
		without := p.limits.first(func(b *limitBlock) bool { return b.capsHosts && !b.overlaps(e) })
		if alive = alive || without == nil; narrower == nil {
			narrower = without
		}
		if narrower == nil {
			narrower = p.limits.first(func(b *limitBlock) bool { return b.capsHosts && !b.holds(e) })
		}
	}
	switch {
	case narrower != nil && !alive:
		return inactive(r, narrower, "leaves out its hosts"), true
	case narrower != nil:
		return partly(r, narrower.sentence("leaves out some of its hosts or ports")), true
	}
	for _, prefix := range r.addresses {
		if b := p.limits.first(func(b *limitBlock) bool { return b.capsAddress && !b.holdsAddresses(prefix) }); b != nil {
			return partly(r, b.sentence("leaves out the addresses "+prefix.String())), true
		}
	}
	for i := 0; r.approves != nil && i < len(p.asks); i++ {
		if ask := p.asks[i]; slices.Contains(r.approves, ask.id) && !r.approvesAsk(ask) {
			return partly(r, fmt.Sprintf("%s at %s is the admin's, and can be approved only once or for a run", ask.id, ask.position)), true
		}
	}
	return Cap{}, false
}

// single returns the one host that e names, if it is not a pattern.
func (e entry) single() (Host, bool) {
	return e.samples()[0], e.form == formExact && literalTail(e.name) == e.name || e.prefix().IsSingleIP()
}

// holds reports whether all that e matches is within the block's hosts.
func (b *limitBlock) holds(e entry) bool {
	if h, ok := e.single(); ok && e.ports != allPorts {
		return !slices.ContainsFunc(e.ports.list(), func(port uint16) bool { return !b.scope.names(Target{h, port}) })
	}
	return b.scope.covers(e) && !overlap(&b.scope.except, e)
}

// overlaps is false only if nothing that e matches is within the block's hosts.
func (b *limitBlock) overlaps(e entry) bool {
	if h, ok := e.single(); ok && e.ports == allPorts {
		return b.scope.namesSomePort(h)
	} else if ok {
		return slices.ContainsFunc(e.ports.list(), func(port uint16) bool { return b.scope.names(Target{h, port}) })
	}
	return overlap(&b.scope.hosts, e)
}

// overlap is false only if s and e surely have no target in common.
func overlap(s *hostSet, e entry) bool {
	sharesPort := func(x *entry) bool { return e.ports == allPorts || slices.ContainsFunc(e.ports.list(), x.ports.has) }
	if slices.ContainsFunc(e.samples(), func(h Host) bool { return s.any(h, sharesPort) }) {
		return true
	}
	// Two names with inner stars can meet though neither holds the other.
	wide := e
	if wide.name = literalTail(e.name); wide.name != e.name {
		wide.form = formDomain
	}
	var mine hostSet
	mine.add(wide)
	return slices.ContainsFunc(s.entries, func(x entry) bool {
		return sharesPort(&x) && mine.hasHost(x.samples()[0])
	})
}

func (b *limitBlock) holdsAddresses(prefix netip.Prefix) bool {
	return slices.ContainsFunc(b.scope.addresses, func(p netip.Prefix) bool {
		return p.Bits() <= prefix.Bits() && covers([]netip.Prefix{p}, prefix.Addr(), addrclass.Of(prefix.Addr()))
	})
}
