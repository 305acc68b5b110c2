package policy

import (
	"net/netip"
	"slices"
)

// A ruleIndex finds the rules that could be about a host, so that a check need not compare each rule with all others.
type ruleIndex struct {
	rules    []*Rule
	names    map[string][]int // names has each rule under the literal tails of its entries.
	prefixes map[netip.Prefix][]int
	lengths  []int // lengths are those of the prefixes.
	anywhere []int // anywhere has the rules with a lone star.
}

func indexRules(rules []*Rule) *ruleIndex {
	x := &ruleIndex{rules: rules, names: map[string][]int{}, prefixes: map[netip.Prefix][]int{}}
	for i, r := range rules {
		for _, e := range r.hosts.entries {
			if prefix := e.prefix().Masked(); prefix.IsValid() {
				x.prefixes[prefix] = append(x.prefixes[prefix], i)
				if !slices.Contains(x.lengths, prefix.Bits()) {
					x.lengths = append(x.lengths, prefix.Bits())
				}
			} else if tail := literalTail(e.name); tail != "" {
				x.names[tail] = append(x.names[tail], i)
			} else {
				x.anywhere = append(x.anywhere, i)
			}
		}
	}
	return x
}

// near returns, in their order, some rules among which are all that match h.
func (x *ruleIndex) near(h Host) []*Rule {
	if h.IsLocalhost() || h.addr.IsLoopback() {
		return x.rules // Rules match the loopback both by its name and by its addresses.
	}
	found := slices.Clone(x.anywhere)
	for name := range suffixes(h.name) {
		found = append(found, x.names[name]...)
	}
	for _, bits := range x.lengths {
		if prefix, err := h.addr.Prefix(bits); err == nil {
			found = append(found, x.prefixes[prefix]...)
		}
	}
	slices.Sort(found)
	var rules []*Rule
	for _, i := range slices.Compact(found) {
		rules = append(rules, x.rules[i])
	}
	return rules
}

// byHost returns a function that gives p without most of the rules that play no part in decisions about a host.
func (p *Policy) byHost() func(Host) *Policy {
	grants, asks, denies, quiets := indexRules(p.grants), indexRules(p.asks), indexRules(p.denies), indexRules(p.quiets)
	return func(h Host) *Policy {
		view := *p
		view.grants, view.asks, view.denies, view.quiets = grants.near(h), asks.near(h), denies.near(h), quiets.near(h)
		return &view
	}
}
