package policy

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"

	"github.com/postern/postern/internal/format/payload"
	"github.com/postern/postern/policy/internal/urlpath"
)

// A Verdict is what a policy says about something.
type Verdict string

// The verdicts. Nothing may be sent on Deny, nor on Ask until the user agrees.
const (
	Allow   Verdict = "allow"
	Ask     Verdict = "ask"
	Deny    Verdict = "deny"
	Monitor Verdict = "monitor" // it goes out, though without the mode, or with Decision.Rule enforced, it would not
)

// A Reason is the code for why a decision came out as it did.
type Reason string

// The reasons that a policy gives.
const (
	ByRule         Reason = "rule"          // Decision.Rule matched
	NoRule         Reason = "no-rule"       // nothing matched
	Expired        Reason = "expired"       // only Decision.Rule would have allowed it, and its time is over
	SpecialAddress Reason = "address"       // the address is not public, and no rule admits it
	PlainHTTP      Reason = "plain-http"    // only a credential matched, and it needs TLS
	WrongProtocol  Reason = "protocol"      // TLS on port 80, or none on port 443
	BadRequest     Reason = "invalid-input" // it can't be matched at all
	OverLimit      Reason = "limit"         // the admin's limit leaves it out
)

// A Decision is a verdict and what it rests on. For Ask, its fields say how
// the traffic is carried once it is approved.
type Decision struct {
	Verdict Verdict
	Reason  Reason
	Message string // for people
	Rule    *Rule  // nil if no rule decided
	// Capped says that the admin's limit keeps the user from changing a refusal.
	// It holds for OverLimit, and for NoRule where the user's rule would not count.
	Capped bool

	// Inspect says that an allowed connection must carry only HTTP, and that
	// each request on it needs its own decision. With Ask, it is the requests
	// that are asked about, and not the connection.
	Inspect bool
	// RawTCP says that an allowed connection may carry anything.
	RawTCP bool
	// Grants are all the rules that allow a request.
	Grants []*Rule
	// Credentials are those whose scope holds an allowed request.
	Credentials []*Credential
	// Asks are all the ask rules that want an answer.
	Asks []*Rule
	// Needs is set for a request that no grant allows.
	Needs Needs
	// Unread is not zero if a git, graphql or mcp block needs more than
	// Request.Content has. The decision is then the one for the worst body.
	Unread payload.Protocol
}

func byRule(r *Rule) Decision {
	d := Decision{Verdict: Allow, Reason: ByRule, Rule: r, Message: r.reason}
	switch r.kind {
	case kindDeny:
		d.Verdict = Deny
	case kindAsk:
		d.Verdict = Ask
	case kindAllow, kindCredential:
	}
	return d
}

func refuse(reason Reason, message string) Decision {
	return Decision{Verdict: Deny, Reason: reason, Message: message}
}

func lapsed(r *Rule) Decision {
	return Decision{Verdict: Deny, Reason: Expired, Message: r.expiry(), Rule: r}
}

func first(rules []*Rule, test func(*Rule) bool) *Rule {
	if i := slices.IndexFunc(rules, test); i >= 0 {
		return rules[i]
	}
	return nil
}

func (p *Policy) decideName(h Host) Decision {
	if r := first(p.denies, func(r *Rule) bool { return !r.conditional() && r.matchesEveryPort(h) }); r != nil {
		return byRule(r)
	}
	for _, rules := range [][]*Rule{p.grants, p.asks} {
		if r := first(rules, func(r *Rule) bool { return (r.allows() || r.kind == kindAsk) && r.matchesSomePort(h) }); r != nil {
			return Decision{Verdict: Allow, Reason: ByRule, Rule: r}
		}
	}
	d := refuse(NoRule, "no rule allows it")
	if r := first(p.grants, func(r *Rule) bool { return r.allows() && r.expired() && r.namesSomePort(h) }); r != nil {
		d = lapsed(r)
	}
	if d = p.relaxed(d); d.Verdict == Ask {
		d.Verdict, d.Message = Allow, "a connection to it will be asked about"
	}
	return d
}

func (p *Policy) decideConnection(t Target) Decision {
	grant, inspect, rawTCP := p.grantConnection(t)
	var restriction, ask *Rule
	for _, r := range p.denies {
		if !r.matches(t) {
			continue
		} else if !r.conditional() {
			return byRule(r)
		}
		restriction = cmp.Or(restriction, r)
	}
	var asks []*Rule
	for _, r := range p.asks {
		switch {
		case !r.matches(t), p.answeredAt(r, t):
		case r.conditional():
			restriction, ask = cmp.Or(restriction, r), cmp.Or(ask, r)
		default:
			asks = append(asks, r)
		}
	}
	var d Decision
	switch {
	case asks != nil:
		d = byRule(asks[0])
		d.Asks = asks
	case grant != nil:
		if d = byRule(grant); restriction != nil {
			d.Message = fmt.Sprintf("%s at %s needs to see each request", restriction.id, restriction.position)
		}
	case ask != nil:
		d = byRule(ask)
	default:
		if d = p.relaxed(p.noRule(t)); d.Verdict == Deny {
			return d
		}
	}
	if p.decideLiteral(t, nil).Verdict != Allow {
		if guard := p.decideLiteral(t, p.grants); guard.Verdict != Allow {
			return guarded(d, guard)
		}
		inspect = true
	}
	d.Inspect = inspect || restriction != nil
	d.RawTCP = rawTCP && !d.Inspect
	return d
}

// grantConnection returns the widest grant for t, if any, and how the grants have it carried.
func (p *Policy) grantConnection(t Target) (grant *Rule, inspect, rawTCP bool) {
	for _, r := range p.grants {
		if !r.names(t) {
			continue
		} else if r.expired() {
			// The host may still have the secret, and send it back.
			inspect = inspect || r.credential != nil
			continue
		}
		if r.allows() && (grant == nil || grant.conditional() && !r.conditional()) {
			grant = r
		}
		// A rule's addresses and approvals are only for the requests that it allows itself.
		inspect = inspect || r.inspect || r.redirects || r.rate.Requests > 0 || r.credential != nil ||
			r.conditional() && (len(r.addresses) > 0 || len(r.approves) > 0)
		rawTCP = rawTCP || r.rawTCP
	}
	return grant, inspect || grant != nil && grant.conditional(), rawTCP
}

// guarded returns the refusal for what d would let out and the address guard
// won't. Where only the mode had a say, a rule is what is missing.
func guarded(d, guard Decision) Decision {
	if d.Reason != ByRule && guard.Reason == SpecialAddress {
		return Decision{Verdict: Deny, Reason: d.Reason, Message: d.Message, Rule: d.Rule}
	}
	return guard
}

func (p *Policy) noRule(t Target) Decision {
	if r := first(p.grants, func(r *Rule) bool { return r.allows() && r.expired() && r.names(t) }); r != nil {
		return lapsed(r)
	}
	if first(p.grants, func(r *Rule) bool { return r.allows() && r.matchesSomePort(t.Host) }) != nil {
		return refuse(NoRule, fmt.Sprintf("no rule allows port %d here", t.Port))
	}
	return refuse(NoRule, "no rule allows it")
}

// decideLiteral applies the address guard where no look-up is needed.
func (p *Policy) decideLiteral(t Target, grants []*Rule) Decision {
	if t.Host.addr.IsValid() {
		return p.DecideAddress(t, grants, t.Host.addr, nil)
	}
	if t.Host.name == localhost {
		return p.DecideAddress(t, grants, netip.AddrFrom4([4]byte{127, 0, 0, 1}), nil)
	}
	return Decision{Verdict: Allow}
}

func (p *Policy) decideRequest(q Request) Decision {
	if !strings.HasPrefix(q.Path, "/") && q.Path != "*" || strings.ContainsAny(q.Path, "?#") {
		return refuse(BadRequest, "the path must start with / and hold no #")
	}
	written := q.Path // so that q stays off the heap
	path := sync.OnceValue(func() urlpath.Path { return urlpath.Read(written) })
	methods := append([]string{q.Method}, q.Overrides...)
	restricts := func(r *Rule) bool {
		return r.matches(q.Target) && r.restrictsMethod(&q) && r.matchesPath(path) && r.catches(&q)
	}
	if r := first(p.denies, restricts); r != nil {
		return r.restriction(&q)
	}
	grants, credentials, d := p.grantRequest(q, methods, path)
	if d.Verdict == Deny && (d.Reason == ByRule || d.Reason == BadRequest) {
		return d // a block's refusal, which no mode or answer lifts
	}
	var asks []*Rule
	for _, r := range p.asks {
		if restricts(r) && !r.approvedBy(grants) {
			if d := r.restriction(&q); d.Verdict == Deny {
				return d
			}
			asks = append(asks, r)
		}
	}
	if asks != nil {
		d = byRule(asks[0])
	} else if d = p.relaxed(d); d.Verdict == Deny {
		return p.withNeeds(&q, d, credentials)
	}
	if d.Verdict == Ask && q.overridden() {
		// The question would show one method, and the server may obey the other.
		return Decision{Verdict: Deny, Reason: BadRequest, Message: "it needs approval, and an override header names another method", Rule: d.Rule}
	}
	if d.Verdict != Monitor {
		d.Grants, d.Credentials, d.Asks = grants, credentials, asks
	}
	if grants == nil {
		d = p.withNeeds(&q, d, credentials)
	}
	if guard := p.decideLiteral(q.Target, d.Grants); guard.Verdict != Allow {
		return guarded(d, guard)
	}
	if q.Target.Host.name != "" && first(d.Grants, func(r *Rule) bool { return r.rawTCP }) == nil {
		if q.Target.Port == 443 && !q.TLS {
			return Decision{Verdict: Deny, Reason: WrongProtocol, Message: "port 443 carries only TLS", Rule: d.Rule}
		} else if q.Target.Port == 80 && q.TLS {
			return Decision{Verdict: Deny, Reason: WrongProtocol, Message: "port 80 carries only HTTP", Rule: d.Rule}
		}
	}
	return d
}

// grantRequest collects the grants that allow q and the credentials that hold
// it. With no grant, d tells of the nearest miss.
func (p *Policy) grantRequest(q Request, methods []string, path func() urlpath.Path) (grants []*Rule, credentials []*Credential, d Decision) {
	var needsTLS *Rule
	var refused, withheld Decision // by a block: of a rule that allows, and of a credential
	miss, otherRepository, upgrade := "", "", ""
	objects := func(r *Rule) bool {
		d := r.objection(&q)
		// A block that could read the request has more to say than one that could not.
		if d.Rule != nil && r.allows() && refused.Reason != ByRule {
			refused = d
		}
		if d.Rule != nil && r.credential != nil {
			withheld = d
		}
		return d.Rule != nil
	}
	for _, r := range p.grants {
		if !r.matches(q.Target) {
			continue
		}
		switch i := slices.IndexFunc(methods, func(m string) bool { return !r.matchesMethod(m) }); {
		case !r.allows():
			if i < 0 && r.reaches(&q, path) && (q.TLS || r.credential.insecure) && !objects(r) {
				if q.WebSocket && r.noWebSocket {
					withheld = r.withoutWebSocket()
					continue
				}
				credentials = append(credentials, r.credential)
			}
		case i == 0:
			miss = cmp.Or(miss, fmt.Sprintf("no rule allows %.32s here", q.Method))
		case i > 0:
			miss = "no rule allows the method that an override header asks for"
		case !r.reaches(&q, path):
			miss = "no rule allows this path"
			otherRepository = cmp.Or(otherRepository, r.lacksRepository(&q))
		case q.WebSocket && r.noWebSocket:
			if upgrade = "no rule allows a WebSocket here"; r.credential != nil {
				withheld = r.withoutWebSocket()
			}
		case objects(r):
		case r.credential == nil:
			grants = append(grants, r)
		case !q.TLS && !r.credential.insecure:
			needsTLS = r
		default:
			grants, credentials = append(grants, r), append(credentials, r.credential)
		}
	}
	grants, credentials = p.widen(&q, grants, credentials)
	credentials = withoutFallbacks(credentials)
	switch {
	case grants != nil:
		d = Decision{Verdict: Allow, Reason: ByRule, Rule: grants[0]}
		if withheld.Rule != nil && credentials == nil {
			d.Message = "it goes without a secret, as " + withheld.Message
		}
	case refused.Rule != nil:
		d = refused
	case needsTLS != nil:
		d = plainHTTP(needsTLS)
	case miss != "" || upgrade != "":
		d = refuse(NoRule, cmp.Or(upgrade, otherRepository, miss))
	default:
		d = p.noRule(q.Target)
	}
	return grants, credentials, d
}

// withoutWebSocket says why a credential's secret is not sent with an upgrade.
func (r *Rule) withoutWebSocket() Decision {
	return Decision{Rule: r, Message: fmt.Sprintf("%s at %s does not have websocket = true", r.id, r.position)}
}
