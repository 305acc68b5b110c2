package policy

import (
	"slices"

	"github.com/postern/postern/policy/internal/hclfile"
	"github.com/postern/postern/policy/internal/urlpath"
)

// readRuleMode reads the mode key of a deny or ask rule.
func (f *fileLoader) readRuleMode(r *Rule, v hclfile.Value) {
	if v.Present() && !r.kind.restricts() {
		v.Fail("mode is for trying a deny or ask rule before it is enforced; remove it here")
		return
	}
	if r.monitored = v.Choice(string(EnforceMode), string(MonitorMode)) == string(MonitorMode); !r.monitored {
		return
	}
	r.summary += "; only monitored"
	if r.kind == kindDeny && slices.ContainsFunc(r.hosts.entries, func(e entry) bool { return e.form == formAddress }) {
		f.warn(f.at(v.Line), "while "+r.id+" is monitored it is not tried on what names resolve to, so once enforced it may refuse more than the log shows")
	}
}

// monitoredRule returns a deny or ask rule in monitor mode that would apply to t and passes test, or nil.
func (p *Policy) monitoredRule(t Target, test func(*Rule) bool) *Rule {
	for _, rules := range [][]*Rule{p.denies, p.asks} {
		if r := first(rules, func(r *Rule) bool { return r.monitored && r.names(t) && !r.expired() && test(r) }); r != nil {
			return r
		}
	}
	return nil
}

func (d Decision) letsOut() bool { return d.Verdict == Allow || d.Verdict == Monitor }

// monitoredBy turns d into a Monitor verdict that cites r, unless r is nil. The reason stays, because the
// policy's mode may be what lets the traffic out.
func (d Decision) monitoredBy(r *Rule) Decision {
	if r != nil {
		d.Verdict, d.Rule, d.Message = Monitor, r, r.reason
	}
	return d
}

func (p *Policy) monitorConnection(t Target, d Decision) Decision {
	if !d.letsOut() {
		return d
	}
	// Inspection breaks other protocols, so inspect only a web port or a port that the rule names.
	d.Inspect = d.Inspect || !d.RawTCP && p.monitoredRule(t, func(r *Rule) bool {
		return r.conditional() && (webPorts.has(t.Port) || r.hosts.any(t.Host, func(e *entry) bool { return e.ports == ports(t.Port) }))
	}) != nil
	return d.monitoredBy(p.monitoredRule(t, func(r *Rule) bool { return !r.conditional() && !p.approvedAt(r, t) }))
}

func (p *Policy) monitorRequest(q Request, d Decision) Decision {
	if !d.letsOut() {
		return d
	}
	return d.monitoredBy(p.monitoredRule(q.Target, func(r *Rule) bool {
		return r.restrictsMethod(&q) &&
			r.matchesPath(func() urlpath.Path { return urlpath.Read(q.Path) }) && r.scopeMatches(&q) && !r.approvedBy(d.Grants)
	}))
}
