package policy

import (
	"slices"
	"strings"

	"github.com/postern/postern/policy/internal/hclfile"
	"github.com/postern/postern/policy/internal/urlpath"
)

// readTrial reads a restriction's own mode.
func (f *fileLoader) readTrial(r *Rule, v hclfile.Value) {
	if v.Present() && !r.kind.restricts() {
		v.Fail("mode is for trying a deny or ask rule before it is enforced; remove it here")
		return
	}
	if r.monitored = v.Choice(string(EnforceMode), string(MonitorMode)) == string(MonitorMode); !r.monitored {
		return
	}
	r.summary += "; only monitored"
	r.reason = r.id + strings.NewReplacer(" forbids it", " would forbid it", " wants approval", " would want approval").Replace(r.reason[len(r.id):])
	if r.kind == kindDeny && slices.ContainsFunc(r.hosts.entries, func(e entry) bool { return e.form == formAddress }) {
		f.warn(f.at(v.Line), "while "+r.id+" is monitored it is not tried on what names resolve to, so once enforced it may refuse more than the log shows")
	}
}

// onTrial returns a monitored rule that would apply to t and passes test.
func (p *Policy) onTrial(t Target, test func(*Rule) bool) *Rule {
	for _, rules := range [][]*Rule{p.denies, p.asks} {
		if r := first(rules, func(r *Rule) bool { return r.monitored && r.names(t) && !r.expired() && test(r) }); r != nil {
			return r
		}
	}
	return nil
}

func (d Decision) letsOut() bool { return d.Verdict == Allow || d.Verdict == Monitor }

// tried has d cite r, which may be nil. All that says how the traffic is
// carried stays, and so does the reason: the mode may be what lets it out.
func (d Decision) tried(r *Rule) Decision {
	if r != nil {
		d.Verdict, d.Rule, d.Message = Monitor, r, r.reason
	}
	return d
}

func (p *Policy) tryConnection(t Target, d Decision) Decision {
	if !d.letsOut() {
		return d
	}
	// Inspection would break what is not HTTP, so it needs a sign that this is.
	d.Inspect = d.Inspect || !d.RawTCP && p.onTrial(t, func(r *Rule) bool {
		return r.conditional() && (webPorts.has(t.Port) || r.hosts.any(t.Host, func(e *entry) bool { return e.ports == ports(t.Port) }))
	}) != nil
	return d.tried(p.onTrial(t, func(r *Rule) bool { return !r.conditional() && !p.answeredAt(r, t) }))
}

func (p *Policy) tryRequest(q Request, d Decision) Decision {
	if !d.letsOut() {
		return d
	}
	return d.tried(p.onTrial(q.Target, func(r *Rule) bool {
		return r.restrictsMethod(&q) &&
			r.matchesPath(func() urlpath.Path { return urlpath.Read(q.Path) }) && r.catches(&q) && !r.approvedBy(d.Grants)
	}))
}
