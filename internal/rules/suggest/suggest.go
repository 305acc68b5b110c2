// Package suggest drafts the narrowest policy that allows the traffic in a log.
//
// A draft allows only traffic that actually went out and that the existing policy does not allow already.
// Comments in the draft list everything else. Hosts, methods and paths come from the sandbox, so they are
// validated before they go into a rule. A wildcard appears only where many similar names or paths were seen.
package suggest

import (
	"net/netip"
	"slices"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/format/addrclass"
	"github.com/postern/postern/internal/format/origin"
	"github.com/postern/postern/internal/format/redact"
	"github.com/postern/postern/internal/logs/summary"
	"github.com/postern/postern/policy"
)

// These limit the memory that a log can use. Traffic beyond them gets no rule.
const (
	maxTargets  = 1000
	maxRoutes   = 400
	maxRefusals = 2000
)

// A Config describes the policy that a draft will become part of.
type Config struct {
	// Load returns the policy that would be in force with the draft added. The draft may be empty.
	Load func(draft string) (*policy.Policy, error)
	// Preset returns a policy that consists of one preset.
	Preset func(name string) (*policy.Policy, error)
	// Show shortens a path for display.
	Show func(path string) string
	// AppendsTo names the file that the draft will be appended to, if any.
	AppendsTo string
}

// A Drafter collects traffic through Add, and then writes a policy with Draft.
type Drafter struct {
	config  Config
	base    *policy.Policy
	presets presets

	needs  map[policy.Target]*need
	routes int
	// refusals holds what a rule or the user refused, or what needed approval. The draft must not allow any
	// of it.
	refusals     map[refusal]*summary.Attempt
	lostRefusals bool
	// redirected maps each target that was reached only through a redirect to the rule that followed it.
	redirected map[policy.Target]string
	omitted    omissions
}

// A need is the traffic to one target that no rule allows yet.
type need struct {
	target  policy.Target
	count   int
	tunnels int
	routes  map[string]*route // keyed by routeOf
	// fits lists the presets that allow all of this traffic, as far as the log shows.
	fits []*candidate

	rule              string // the first rule that allowed any of it when it was logged
	approved, reached bool
	failures          int
	sent, received    int64 // bytes in tunnels
	special           netip.Addr
}

// webSocketRoute keeps the paths of WebSockets apart from those of plain GETs.
const webSocketRoute = "WebSocket"

// routeOf returns a request's method, or webSocketRoute.
func routeOf(a *summary.Attempt) string {
	if a.WebSocket {
		return webSocketRoute
	}
	return a.Method
}

type refusal struct {
	target       policy.Target
	method, path string
}

// New loads the existing policy, and returns an empty Drafter.
func New(s Config) (*Drafter, error) {
	base, err := s.Load("")
	if err != nil {
		return nil, err
	}
	// A file can set use only once. If it does already, the draft can't add presets.
	_, err = s.Load("\nuse = []\n")
	return &Drafter{
		config: s, base: base, presets: newPresets(s.Preset, err == nil),
		needs: map[policy.Target]*need{}, refusals: map[refusal]*summary.Attempt{}, redirected: map[policy.Target]string{},
	}, nil
}

// Add takes one attempt into account.
func (d *Drafter) Add(a *summary.Attempt) {
	now := decide(d.base, a)
	switch {
	case a.Outcome == summary.Faulted:
		d.omitted.add(faulted, a, string(a.Reason))
	case a.Carrier:
		d.omitted.add(idle, a, "")
	case a.Outcome == summary.Guarded:
		d.refuse(guarded, a)
	case a.Kind == audit.DNS && a.Outcome == summary.Passed:
		d.addLookUp(a)
	case a.Outcome == summary.Denied:
		d.refuse(denied, a)
	case a.Outcome == summary.Rejected:
		d.refuse(rejected, a)
	case now.Verdict == policy.Allow && isPermanent(now):
		d.omitted.add(covered, a, now.Rule.ID())
	case neededApproval(a):
		d.refuse(held, a)
	case a.Outcome != summary.Passed:
		d.omitted.add(unmatched, a, "")
	case now.Reason == policy.ByRule && now.Verdict != policy.Allow:
		d.omitted.add(restricted, a, now.Rule.ID())
	default:
		d.addPassed(a)
	}
}

func decide(pol *policy.Policy, a *summary.Attempt) policy.Decision {
	if a.Kind == audit.DNS {
		return pol.DecideName(a.Target.Host)
	}
	return pol.Explain(a.Request)
}

// isPermanent reports whether a decision to allow relies on a rule that never expires.
func isPermanent(d policy.Decision) bool {
	endless := func(r *policy.Rule) bool { return r != nil && r.Expires().IsZero() }
	return endless(d.Rule) || slices.ContainsFunc(d.Grants, endless)
}

// neededApproval reports whether an ask rule required approval. Approving once is no reason to draft a rule that
// bypasses it.
func neededApproval(a *summary.Attempt) bool { return origin.Ask.Is(a.Rule) }

func (d *Drafter) addLookUp(a *summary.Attempt) {
	if !a.Forwarded {
		d.omitted.add(lookedUp, a, "")
	} else if d.base.DecideForward(a.Target.Host, a.Type).Verdict != policy.Allow {
		d.omitted.add(forwarded, a, a.Type)
	}
}

func (d *Drafter) refuse(why reason, a *summary.Attempt) {
	detail := a.Rule
	if why == guarded {
		if detail = ""; a.Address.IsValid() {
			detail = a.Address.String()
		}
	}
	d.omitted.add(why, a, detail)
	if k := (refusal{a.Target, routeOf(a), a.Path}); len(d.refusals) < maxRefusals {
		// A refusal outweighs a question.
		if d.refusals[k] == nil || why != held {
			d.refusals[k] = a
		}
	} else if d.refusals[k] == nil {
		d.lostRefusals = true
	}
}

func (d *Drafter) addPassed(a *summary.Attempt) {
	byRedirect := a.Reason == audit.Redirect
	switch {
	case byRedirect && follows(d.base, a.Rule):
		d.omitted.add(covered, a, a.Rule)
	case d.presets.selectCited(a):
	case byRedirect:
		if d.omitted.add(redirected, a, a.Rule); len(d.redirected) < maxTargets {
			d.redirected[a.Target] = a.Rule
		}
	case a.Credential != "":
		d.omitted.add(keyed, a, "credential."+a.Credential)
	case a.Content != nil || decide(d.base, a).Unread != 0 || decide(d.base, a).ReadsFields:
		d.omitted.add(lookedInto, a, "")
	case a.Kind == audit.HTTP && (!isMethod(a.Method) || !isLiteral(a.Path)):
		d.omitted.add(unwritable, a, "")
	case !d.addNeed(a):
		d.omitted.add(overflow, a, "")
	}
}

func follows(pol *policy.Policy, id string) bool {
	return slices.ContainsFunc(pol.Rules(), func(r *policy.Rule) bool { return r.ID() == id && (r.FollowsRedirects() || r.HasGitBlock()) })
}

// addNeed records traffic that needs a rule. It reports false if a size limit has been reached.
func (d *Drafter) addNeed(a *summary.Attempt) bool {
	n := d.needs[a.Target]
	isNewRoute := a.Kind == audit.HTTP && (n == nil || n.routes[routeOf(a)] == nil)
	if n == nil && len(d.needs) == maxTargets || isNewRoute && d.routes == maxRoutes {
		return false
	}
	if n == nil {
		n = &need{target: a.Target, routes: map[string]*route{}, fits: slices.Clone(d.presets.list)}
		d.needs[a.Target] = n
	}
	if isNewRoute {
		n.routes[routeOf(a)] = &route{patterns: map[string]bool{}}
		d.routes++
	}
	if a.Kind != audit.HTTP {
		n.tunnels, n.sent, n.received = n.tunnels+1, n.sent+a.Sent, n.received+a.Received
	} else if !n.routes[routeOf(a)].add(routeOf(a), redact.PathPattern(a.Path)) {
		return false
	}
	n.count++
	n.fits = slices.DeleteFunc(n.fits, func(c *candidate) bool { return !c.allows(a) })
	n.approved, n.reached = n.approved || a.Decision == audit.Ask, n.reached || a.Reached
	if a.Failed {
		n.failures++
	}
	if n.rule == "" {
		n.rule = a.Rule
	}
	if host := a.Target.Host; a.Address.IsValid() && isSpecial(a.Address) && !host.Addr().IsValid() && !host.IsLocalhost() {
		n.special = a.Address
	}
	return true
}

func isSpecial(addr netip.Addr) bool { return addrclass.Of(addr) != addrclass.Public }
