package policy

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/postern/postern/internal/format/origin"
	"github.com/postern/postern/policy/internal/hclfile"
	"github.com/postern/postern/policy/internal/urlpath"
)

// A Mode says what happens to traffic that no rule matches.
type Mode string

// These are the modes.
const (
	EnforceMode Mode = "enforce" // EnforceMode denies it.
	AskMode     Mode = "ask"     // AskMode holds it until the user approves.
	MonitorMode Mode = "monitor" // MonitorMode lets it out, with no credential.
)

// modes is ordered from the strictest to the loosest.
var modes = []string{string(EnforceMode), string(AskMode), string(MonitorMode)}

// looserThan reports whether m lets out more than other. The empty Mode counts as EnforceMode.
func (m Mode) looserThan(other Mode) bool {
	return slices.Index(modes, string(m)) > max(0, slices.Index(modes, string(other)))
}

// Mode returns the mode and where it is set, which is the zero Position for the default.
func (p *Policy) Mode() (Mode, Position) { return cmp.Or(p.mode, EnforceMode), p.modeAt }

func (f *fileLoader) readMode(v hclfile.Value) {
	if m := v.Choice(modes...); m != "" {
		f.policy.mode, f.policy.modeAt = Mode(m), f.at(v.Line)
	}
}

func (l *loader) loadModeFlag(m Mode) {
	at := Position{Layer: Flags, File: "--mode"}
	if !slices.Contains(modes, string(m)) {
		l.problems = append(l.problems, problemAt(at, "%.100q is not a mode; %s", m, hclfile.Suggest(string(m), modes)))
	}
	l.policy.mode, l.policy.modeAt = m, at
}

// applyMode turns a refusal for lack of a rule into Ask or Monitor, if the mode says so.
func (p *Policy) applyMode(d Decision) Decision {
	switch {
	case d.Reason != NoRule && d.Reason != Expired, p.limits.deniesMode(p.mode) != nil:
	case p.mode == AskMode:
		d.Verdict = Ask
	case p.mode == MonitorMode:
		d.Verdict = Monitor
	}
	return d
}

// readApproves reads the ask rules that an allow rule approves in advance.
func (f *fileLoader) readApproves(r *Rule, v hclfile.Value) {
	items := v.List()
	if len(items) > 0 && f.doc.Layer == Project {
		v.Fail("an approval is one person's answer, so approves belongs in your own policy and not the project's")
	}
	for _, item := range items {
		if label, ok := origin.Ask.Label(item.Text); !ok || label == "" {
			f.Fail(item.Line, fmt.Sprintf(`%.100q: approves takes ask rules, as in ["ask.deploys"]`, item.Text))
		}
		r.approves = append(r.approves, item.Text)
	}
	r.describe("approves", items)
}

// approvedBy reports whether one of the grants approves the ask rule r in advance.
func (r *Rule) approvedBy(grants []*Rule) bool {
	return slices.ContainsFunc(grants, func(g *Rule) bool { return g.approvesAsk(r) })
}

// approvedAt reports whether a grant for all traffic to t approves the ask rule r in advance.
func (p *Policy) approvedAt(r *Rule, t Target) bool {
	return slices.ContainsFunc(p.grants, func(g *Rule) bool { return g.approvesAsk(r) && !g.conditional() && g.matches(t) })
}

// approvesAsk reports whether r approves ask in advance. Only the admin can approve an admin's ask rule for
// longer than one run.
func (r *Rule) approvesAsk(ask *Rule) bool {
	return slices.Contains(r.approves, ask.id) &&
		(ask.position.Layer != Admin || r.position.byAdmin() || r.position.Layer == Flags && r.position.File == string(origin.Approvals))
}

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
	d.Inspect = d.Inspect || !d.RawTCP && d.Logins == nil && p.monitoredRule(t, func(r *Rule) bool {
		return r.conditional() && (webPorts.has(t.Port) || r.hosts.any(t.Host, func(e *entry) bool { return e.ports == ports(t.Port) }))
	}) != nil
	return d.monitoredBy(p.monitoredRule(t, func(r *Rule) bool { return !r.conditional() && !p.approvedAt(r, t) }))
}

func (p *Policy) monitorRequest(q Request, d Decision) Decision {
	if !d.letsOut() {
		return d
	}
	return d.monitoredBy(p.monitoredRule(q.Target, func(r *Rule) bool {
		return r.restrictsMethod(&q) && r.mayMatchFields(&q) &&
			r.matchesPath(func() urlpath.Path { return urlpath.Read(q.Path) }) && r.scopeMatches(&q) && !r.approvedBy(d.Grants)
	}))
}
