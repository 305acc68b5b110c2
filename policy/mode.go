package policy

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/postern/postern/internal/format/origin"
	"github.com/postern/postern/policy/internal/hclfile"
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
