// Package suggest drafts the narrowest policy that covers past traffic.
//
// A draft grants only what went out, and only what the policy that it adds to
// does not allow already. Everything else is named in a comment. Hosts, methods
// and paths are the sandbox's text: they are checked before they become a rule,
// and none becomes a wildcard but by the number of its siblings.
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

// These bound the memory that a log can take. What is past them is not granted.
const (
	maxTargets  = 1000
	maxRoutes   = 400
	maxRefusals = 2000
)

// A Setting is what a draft is made for.
type Setting struct {
	// Load returns the policy that would be in force with a draft, which may be
	// empty, in place.
	Load func(draft string) (*policy.Policy, error)
	// Preset returns the policy that has only one preset.
	Preset func(name string) (*policy.Policy, error)
	// Show shortens a path.
	Show func(path string) string
	// AppendsTo names the file whose end the draft goes on, if any.
	AppendsTo string
}

// A Drafter gathers traffic, and then drafts.
type Drafter struct {
	setting Setting
	base    *policy.Policy
	presets presets

	needs  map[policy.Target]*need
	routes int
	// refusals are what a rule or the user refused or held up. No draft may let them out.
	refusals     map[refusal]*summary.Attempt
	lostRefusals bool
	// redirected are the targets that only a redirect opened, and the rule that followed it.
	redirected map[policy.Target]string
	omitted    omissions
}

// A need is what went to one target, and has no rule.
type need struct {
	target  policy.Target
	count   int
	tunnels int
	routes  map[string]*route // by routeOf
	// fits are the presets that allow all of it, as far as the log shows.
	fits []*candidate

	rule              string // the first that allowed any of it
	approved, reached bool
	failures          int
	sent, received    int64 // in tunnels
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

// New returns a Drafter that has seen nothing.
func New(s Setting) (*Drafter, error) {
	base, err := s.Load("")
	if err != nil {
		return nil, err
	}
	// A file has one use, so a draft can't add to it.
	_, err = s.Load("\nuse = []\n")
	return &Drafter{
		setting: s, base: base, presets: newPresets(s.Preset, err == nil),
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
	case now.Verdict == policy.Allow && lasts(now):
		d.omitted.add(covered, a, now.Rule.ID())
	case wasHeld(a):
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

// lasts reports whether an allowing decision rests on a rule with no end.
func lasts(d policy.Decision) bool {
	endless := func(r *policy.Rule) bool { return r != nil && r.Expires().IsZero() }
	return endless(d.Rule) || slices.ContainsFunc(d.Grants, endless)
}

// wasHeld reports whether an ask rule wanted an answer. One yes does not undo such a rule.
func wasHeld(a *summary.Attempt) bool { return origin.Ask.Is(a.Rule) }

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
	case d.presets.takeCited(a):
	case byRedirect:
		if d.omitted.add(redirected, a, a.Rule); len(d.redirected) < maxTargets {
			d.redirected[a.Target] = a.Rule
		}
	case a.Credential != "":
		d.omitted.add(keyed, a, "credential."+a.Credential)
	case a.Content != nil || decide(d.base, a).Unread != 0:
		d.omitted.add(lookedInto, a, "")
	case a.Kind == audit.HTTP && (!isMethod(a.Method) || !isLiteral(a.Path)):
		d.omitted.add(unwritable, a, "")
	case !d.addNeed(a):
		d.omitted.add(overflow, a, "")
	}
}

func follows(pol *policy.Policy, id string) bool {
	return slices.ContainsFunc(pol.Rules(), func(r *policy.Rule) bool { return r.ID() == id && r.FollowsRedirects() })
}

// addNeed reports false if there is no room for it.
func (d *Drafter) addNeed(a *summary.Attempt) bool {
	n := d.needs[a.Target]
	isNewRoute := a.Kind == audit.HTTP && (n == nil || n.routes[routeOf(a)] == nil)
	if n == nil && len(d.needs) == maxTargets || isNewRoute && d.routes == maxRoutes {
		return false
	}
	if n == nil {
		n = &need{target: a.Target, routes: map[string]*route{}, fits: d.presets.all()}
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
