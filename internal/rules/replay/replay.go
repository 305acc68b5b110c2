// Package replay decides logged traffic again under another policy, and reports the decisions that would
// differ.
package replay

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/format/addrclass"
	"github.com/postern/postern/internal/format/origin"
	"github.com/postern/postern/internal/format/redact"
	"github.com/postern/postern/internal/logs/summary"
	"github.com/postern/postern/policy"
)

// maxGroups is how many groups are kept for each kind of change.
const maxGroups = 2000

// A change is a kind of difference, in the order in which they are printed.
type change int

const (
	blocked change = iota
	asked
	unknown
	monitored
	allowed
	same
)

// A Replay collects the differences between a log and a policy.
type Replay struct {
	pol       *policy.Policy
	redirects []*policy.Rule // the rules that follow redirects
	used      map[*policy.Rule]bool
	groups    [same]map[key]*group
	counts    [same]int
	total     int
	blind     bool // the log lacks some requests, so a rule that looks unused may have applied to them
}

type key struct {
	target policy.Target
	method string
	was    string
	why    string
}

type group struct {
	key
	count     int
	path      string // the first path that was seen
	morePaths bool
}

// New returns an empty Replay for pol.
func New(pol *policy.Policy) *Replay {
	r := &Replay{pol: pol, used: map[*policy.Rule]bool{}}
	r.redirects = slices.DeleteFunc(pol.Rules(), func(rule *policy.Rule) bool { return !rule.FollowsRedirects() && !rule.HasGitBlock() })
	for c := range r.groups {
		r.groups[c] = map[key]*group{}
	}
	return r
}

// Add decides an attempt again, and records any difference.
func (r *Replay) Add(a *summary.Attempt) {
	d := r.decide(a)
	r.use(d)
	// A connection is judged by its requests if it has any, and a lookup that only got a fake IP by its
	// connections.
	gotFakeIP := a.Kind == audit.DNS && a.Outcome == summary.Passed && !a.Forwarded
	if a.Carrier || gotFakeIP || a.Outcome == summary.Faulted || a.Kind == audit.DNS && a.Decision == audit.Ask {
		return
	}
	r.total += 1 + a.Repeats
	if c, why := r.compare(a, d); c != same {
		r.note(c, a, why)
	}
}

func (r *Replay) decide(a *summary.Attempt) policy.Decision {
	if a.Kind == audit.DNS {
		if d := r.pol.DecideForward(a.Target.Host, a.Type); a.Forwarded || d.Verdict == policy.Allow {
			return d
		}
		d := r.pol.DecideName(a.Target.Host)
		// The name gets a fake IP only so that the user can be asked about its connection.
		if d.Verdict == policy.Allow && (d.Reason != policy.ByRule || origin.Ask.Is(d.Rule.ID())) {
			d.Verdict = policy.Ask
		}
		return d
	}
	d := r.pol.Explain(a.Request)
	if d.Verdict == policy.Deny || !a.Address.IsValid() || a.Kind == audit.Connect && d.Inspect {
		return d
	}
	if guard := r.pol.DecideAddress(a.Target, d.Grants, a.Address, ownAddress(a)); guard.Verdict != policy.Allow {
		return guard
	}
	return d
}

func (r *Replay) use(d policy.Decision) {
	if d.Reason == policy.ByRule {
		r.used[d.Rule] = true
	}
	for _, rule := range slices.Concat(d.Grants, d.Asks) {
		r.used[rule] = true
	}
	for _, c := range d.Credentials {
		r.used[c.Rule] = true
	}
}

func (r *Replay) compare(a *summary.Attempt, d policy.Decision) (change, string) {
	why := d.Message
	if d.Reason == policy.ByRule && d.Rule != nil {
		why = d.Rule.ID() + " (" + d.Rule.Position().String() + ")"
	}
	switch {
	case a.Reason == audit.Redirect && d.Reason == policy.NoRule && len(r.redirects) > 0:
		if i := slices.IndexFunc(r.redirects, func(rule *policy.Rule) bool { return rule.ID() == a.Rule }); i >= 0 {
			r.used[r.redirects[i]] = true
			return same, ""
		}
		return unknown, "a redirect opened it, and the log does not say from where"
	case a.Outcome == summary.Guarded && !a.Address.IsValid() && d.Verdict != policy.Deny && !a.Target.Host.Addr().IsValid():
		return unknown, "the log does not have its address"
	case a.Kind == audit.Connect && d.Inspect && d.Verdict != policy.Deny:
		r.blind = true
		return unknown, "it would be inspected, and the log has no methods or paths for it"
	case a.PathIsCut() && d.Inspect:
		return unknown, "the log has only the start of its path"
	case strings.Contains(a.Path, redact.Mark) && d.Inspect && string(d.Verdict) != string(a.Decision):
		return unknown, "the log has masked a token in its path"
	case d.Unread != 0 && a.Kind == audit.HTTP:
		r.blind = true
		return unknown, "a git, graphql or mcp block would look into it, and the log does not say what it asked for"
	case d.ReadsFields && d.Verdict != policy.Allow:
		r.blind = true
		return unknown, "a rule would look at its parameters or headers, which the log does not have"
	case string(d.Verdict) == string(a.Decision):
		return same, ""
	}
	switch d.Verdict {
	case policy.Deny:
		if a.Outcome != summary.Passed {
			return same, ""
		}
		return blocked, why
	case policy.Ask:
		return asked, why
	case policy.Monitor:
		return monitored, why
	default:
		return allowed, why
	}
}

func (r *Replay) note(c change, a *summary.Attempt, why string) {
	r.counts[c] += 1 + a.Repeats
	k := key{a.Target, a.Method[:min(len(a.Method), 32)], was(a), why}
	g := r.groups[c][k]
	if g == nil {
		if len(r.groups[c]) == maxGroups {
			return
		}
		g = &group{key: k, path: a.Path}
		r.groups[c][k] = g
	}
	g.count += 1 + a.Repeats
	g.morePaths = g.morePaths || g.path != a.Path
}

func was(a *summary.Attempt) string {
	switch {
	case a.Decision == audit.Ask:
		return "asked about"
	case a.Decision == audit.Monitor:
		return "monitored"
	case a.Outcome == summary.Passed:
		return "allowed"
	}
	return "blocked"
}

// ownAddress returns the refused address if it is public. The address guard refuses a public address only if
// it is the machine's own.
func ownAddress(a *summary.Attempt) []netip.Addr {
	if a.Outcome == summary.Guarded && addrclass.Of(a.Address) == addrclass.Public {
		return []netip.Addr{a.Address}
	}
	return nil
}
