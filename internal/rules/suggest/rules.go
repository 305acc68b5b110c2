package suggest

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/explain"
	"github.com/postern/postern/internal/explain/draft"
	"github.com/postern/postern/internal/format/redact"
	"github.com/postern/postern/internal/logs/summary"
	"github.com/postern/postern/policy"
)

// siblingsForStar is how many numbered hosts, such as cdn1 and cdn2, must have answered before a wildcard
// replaces them.
const siblingsForStar = 5

// A block is a rule and the comments above it.
type block struct {
	kind, label string
	draft.Rule
	followsRedirects bool
	comments         []string
}

// dropRefused removes from the needs any traffic that was also refused at some point.
func (d *Drafter) dropRefused() {
	for t := range d.needs {
		if d.refusals[refusal{target: t}] != nil || d.refusals[refusal{target: policy.Target{Host: t.Host}}] != nil {
			delete(d.needs, t)
		}
	}
	for k, a := range d.refusals {
		n := d.needs[k.target]
		if n == nil {
			continue
		}
		if r := n.routes[k.method]; r != nil && isLiteral(k.path) {
			if delete(r.patterns, k.path); len(r.patterns) == 0 {
				delete(n.routes, k.method)
			}
		}
		if a.Outcome == summary.Guarded || n.tunnels == 0 && len(n.routes) == 0 {
			delete(d.needs, k.target)
		}
	}
}

func (d *Drafter) refusedAny(test func(policy.Target) bool) bool {
	for k := range d.refusals {
		if test(k.target) {
			return true
		}
	}
	return d.lostRefusals
}

// grants returns the allow blocks for the needs.
func (d *Drafter) grants(s sinks) []block {
	needs := slices.SortedFunc(maps.Values(d.needs), func(a, b *need) int { return compareTargets(a.target, b.target) })
	families := map[string][]*need{}
	for _, n := range needs {
		if pattern := d.family(n, s); pattern != "" {
			families[pattern] = append(families[pattern], n)
		}
	}
	var blocks []block
	starred := map[*need]bool{}
	for _, pattern := range slices.Sorted(maps.Keys(families)) {
		if len(families[pattern]) < siblingsForStar {
			continue
		}
		var names []string
		for _, n := range families[pattern] {
			names, starred[n] = append(names, n.target.Host.String()), true
		}
		blocks = append(blocks, block{
			kind: "allow", label: strings.TrimSuffix(pattern, ":443"), Rule: draft.Rule{Hosts: []string{pattern}},
			comments: []string{"The star stands for " + some(names) + "."},
		})
	}
	followed := d.followedRules()
	for _, n := range needs {
		if !starred[n] {
			blocks = append(blocks, d.grant(n, s, followed[n.rule])...)
		}
	}
	return blocks
}

// family returns the wildcard pattern for n and its numbered siblings, or "" if a wildcard would be unsafe.
// Names such as www and api don't suggest that others will follow, so they get none. Nor do names that start
// with a digit, because a lone * would allow every name at any depth.
func (d *Drafter) family(n *need, s sinks) string {
	label, parent, _ := strings.Cut(n.target.Host.String(), ".")
	digit := strings.IndexAny(label, "0123456789")
	if n.tunnels == 0 || !n.reached || n.special.IsValid() || n.target.Host.Addr().IsValid() || digit < 1 || strings.HasPrefix(label, "xn--") ||
		!s.hasOneOwner(parent) || s.of(n.target.Host.String()) != "" ||
		d.refusedAny(func(t policy.Target) bool { return strings.HasSuffix(t.Host.String(), "."+parent) }) {
		return ""
	}
	return fmt.Sprintf("%s*.%s:%d", label[:digit], parent, n.target.Port)
}

// grant returns one block for a tunnel, or one for each set of methods that have the same paths.
func (d *Drafter) grant(n *need, s sinks, followsRedirects bool) []block {
	whole := block{kind: "allow", label: strings.TrimSuffix(n.target.String(), ":443"), Rule: draft.Rule{Hosts: []string{n.target.String()}}}
	blocks := []block{whole}
	if n.tunnels == 0 {
		blocks = nil
		// If a request to this target was refused, a wildcard might allow others like it, so list exact
		// paths.
		exact := d.refusedAny(func(t policy.Target) bool { return t == n.target })
		for _, method := range slices.Sorted(maps.Keys(n.routes)) {
			paths := n.routes[method].paths(method, exact)
			i := slices.IndexFunc(blocks, func(b block) bool { return slices.Equal(b.Paths, paths) })
			if i < 0 || method == webSocketRoute {
				i, blocks = len(blocks), append(blocks, whole)
			}
			b := &blocks[i]
			b.Methods, b.Paths, b.label = append(b.Methods, method), paths, b.label+" "+method
			if method == webSocketRoute {
				b.Methods, b.WebSocket = []string{"GET"}, true
			}
			b.followsRedirects = b.followsRedirects || followsRedirects && reads(method)
			if paths == nil {
				b.comments = []string{"The paths were too many and too unlike to list."}
			}
		}
	}
	blocks[0].comments = slices.Concat(describeNeed(n, s), d.presetHint(n), blocks[0].comments)
	return blocks
}

func describeNeed(n *need, s sinks) []string {
	seen := explain.Count(n.count, "request")
	if n.tunnels > 0 {
		seen = explain.Count(n.tunnels, "connection") + ", not inspected"
	}
	if n.approved {
		seen += ", approved when asked about"
	}
	if n.failures == n.count {
		seen += "; the server was never reached"
	}
	lines := []string{seen + "."}
	if what := s.of(n.target.Host.String()); what != "" {
		lines = append(lines, "CAUTION: anyone can receive data here ("+what+").")
	}
	if addr := n.target.Host.Addr(); n.target.Host.IsLocalhost() || addr.IsValid() && isSpecial(addr) {
		lines = append(lines, "CAUTION: this is on your own machine or network.")
	}
	if n.special.IsValid() {
		lines = append(lines, fmt.Sprintf("It was at %s, which is refused unless you add: addresses = [%[1]q]", n.special))
	}
	return lines
}

// restrictions returns the deny and ask blocks that stop pol from allowing what was refused.
func (d *Drafter) restrictions(pol *policy.Policy) []block {
	var blocks []block
	for _, k := range slices.SortedFunc(maps.Keys(d.refusals), func(a, b refusal) int {
		return cmp.Or(compareTargets(a.target, b.target), cmp.Compare(a.method, b.method), cmp.Compare(a.path, b.path))
	}) {
		a := d.refusals[k]
		if a.Outcome == summary.Guarded || decide(pol, a).Verdict != policy.Allow || decide(d.base, a).Verdict == policy.Allow {
			continue
		}
		b := block{kind: "deny", Rule: draft.Rule{Hosts: []string{a.Target.String()}}, comments: []string{"This was refused, and the grants above would let it out."}}
		if neededApproval(a) && a.Outcome != summary.Rejected {
			b.kind, b.comments = "ask", []string{"This was asked about, and the grants above would let it out."}
		}
		if a.Kind == audit.DNS {
			b.Hosts[0] = a.Target.Host.String()
		}
		// A method or path that a rule can't express is left out, which only makes the restriction broader.
		if method := strings.ToUpper(a.Method); isMethod(method) {
			b.Methods = []string{method}
		}
		if isLiteral(a.Path) {
			b.Paths = []string{redact.PathPattern(a.Path)}
		}
		b.label = strings.Join(slices.Concat(b.Hosts, b.Methods), " ")
		i := slices.IndexFunc(blocks, func(other block) bool { return other.kind == b.kind && other.label == b.label })
		switch {
		case i < 0:
			blocks = append(blocks, b)
		case blocks[i].Paths == nil || b.Paths == nil:
			blocks[i].Paths = nil
		default:
			blocks[i].Paths = append(blocks[i].Paths, b.Paths...)
		}
	}
	return blocks
}
