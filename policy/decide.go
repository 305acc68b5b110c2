package policy

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"

	"github.com/postern/postern/policy/internal/urlpath"
)

// A Verdict is the outcome of a decision.
type Verdict string

// These are the verdicts. The caller must send nothing on Deny, and on Ask only after the user approves.
const (
	Allow   Verdict = "allow"
	Ask     Verdict = "ask"
	Deny    Verdict = "deny"
	Monitor Verdict = "monitor" // Monitor lets traffic out that would be refused if the mode, or Decision.Rule, were enforced.
)

// A Reason is the code for why a decision came out as it did.
type Reason string

// These are the reasons that a policy gives.
const (
	ByRule         Reason = "rule"          // Decision.Rule matched.
	NoRule         Reason = "no-rule"       // No rule matched.
	Expired        Reason = "expired"       // Decision.Rule would have allowed it, but has expired.
	SpecialAddress Reason = "address"       // The address is not public, and no rule allows it.
	PlainHTTP      Reason = "plain-http"    // Only a credential matched, and it needs TLS.
	WrongProtocol  Reason = "protocol"      // The client used TLS on port 80, or none on port 443.
	BadRequest     Reason = "invalid-input" // The request is malformed or ambiguous.
	OverLimit      Reason = "limit"         // The admin's limit forbids it.
	Quiet          Reason = "quiet"         // No rule allows it, and the quiet block in Decision.Rule expects it.
)

// A Decision is a verdict with its reason. For Ask, the other fields say how to carry the traffic once it is
// approved.
type Decision struct {
	Verdict Verdict
	Reason  Reason
	Message string // Message explains the verdict to the user.
	Rule    *Rule  // Rule is nil if no rule decided.
	// Capped is true if the user can't lift this refusal by adding a rule, because of the admin's limit.
	Capped bool

	// Inspect is true if an allowed connection must carry only HTTP, and each request on it needs its own
	// decision. With Ask, the user is then asked about each request and not about the connection. With Deny,
	// the caller may read the requests, and refuse each with a narrower remedy than the connection's.
	Inspect bool
	// RawTCP is true if an allowed connection may carry any protocol.
	RawTCP bool
	// Grants are all the rules that allow a request.
	Grants []*Rule
	// Credentials are the credentials that apply to an allowed request.
	Credentials []*Credential
	// Logins are the credentials of the database that an allowed connection leads to. If there are any, the
	// connection must carry only a log-in with one of them.
	Logins []*Credential
	// Asks are all the ask rules that need an approval.
	Asks []*Rule
	// Needs is set for a request that no rule allows, and helps to write one that does.
	Needs Needs
	// Unread is not zero if a git, graphql or mcp block needs to see more of the request than Request.Content
	// has. The decision then assumes the worst about the body.
	Unread Protocols
	// ReadsFields is true if a rule that could apply to the request has match_query or match_headers.
	ReadsFields bool
}

func byRule(r *Rule) Decision {
	d := Decision{Verdict: Allow, Reason: ByRule, Rule: r, Message: r.reason}
	switch r.kind {
	case kindDeny:
		d.Verdict = Deny
	case kindAsk:
		d.Verdict = Ask
	case kindAllow, kindCredential, kindQuiet:
	}
	return d
}

func refuse(reason Reason, message string) Decision {
	return Decision{Verdict: Deny, Reason: reason, Message: message}
}

func lapsed(r *Rule) Decision {
	return Decision{Verdict: Deny, Reason: Expired, Message: r.expiry(), Rule: r}
}

// first returns the first item that passes test, or nil.
func first[T any](items []*T, test func(*T) bool) *T {
	if i := slices.IndexFunc(items, test); i >= 0 {
		return items[i]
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
	if d = p.applyMode(d); d.Verdict == Ask {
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
		case !r.matches(t), p.approvedAt(r, t):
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
		// Only a request's path tells whose bucket it is, and so what a rule should allow.
		inspect = inspect || t.isSharedStorage()
		if d = p.applyMode(p.noRule(t)); d.Verdict == Deny {
			d.Inspect = t.isSharedStorage()
			return d
		}
	}
	if p.decideLiteral(t, nil).Verdict != Allow {
		if guard := p.decideLiteral(t, p.grants); guard.Verdict != Allow {
			return addressRefusal(d, guard)
		}
		inspect = true
	}
	d.Inspect = inspect || restriction != nil
	d.RawTCP = rawTCP && !d.Inspect
	return d
}

// grantConnection returns the widest grant for t, or nil, and whether the grants for t need inspection or
// allow raw TCP.
func (p *Policy) grantConnection(t Target) (grant *Rule, inspect, rawTCP bool) {
	for _, r := range p.grants {
		if !r.names(t) {
			continue
		} else if r.expired() {
			// The host may still have the secret, so its replies need scrubbing.
			inspect = inspect || r.credential != nil
			continue
		}
		if r.allows() && (grant == nil || grant.conditional() && !r.conditional()) {
			grant = r
		}
		// A rule's addresses and approvals apply only to the requests that it allows, so those must be told
		// apart.
		inspect = inspect || r.inspect || r.redirects || r.rate.Requests > 0 || r.credential != nil ||
			r.conditional() && (len(r.addresses) > 0 || len(r.approves) > 0)
		rawTCP = rawTCP || r.rawTCP
	}
	return grant, inspect || grant != nil && grant.conditional(), rawTCP
}

// addressRefusal returns the refusal for traffic that d allows and the address guard does not. If only the
// mode allowed it, the refusal says that a rule is missing.
func addressRefusal(d, guard Decision) Decision {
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

// decideLiteral applies the address guard to an IP address or localhost, which need no DNS lookup.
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
	written := q.Path // The copy keeps q off the heap.
	path := sync.OnceValue(func() urlpath.Path { return urlpath.Read(written) })
	methods := append([]string{q.Method}, q.Overrides...)
	restricts := func(r *Rule) bool {
		return r.matches(q.Target) && r.restrictsMethod(&q) && r.matchesPath(path) && r.mayMatchFields(&q) && r.scopeMatches(&q)
	}
	if r := first(p.denies, restricts); r != nil {
		return r.restriction(&q)
	}
	grants, credentials, d := p.grantRequest(q, methods, path)
	if d.Verdict == Deny && (d.Reason == ByRule || d.Reason == BadRequest) {
		return d // No mode or approval overrides the refusal of a git, graphql or mcp block.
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
	} else if d = p.applyMode(d); d.Verdict == Deny {
		return p.withNeeds(&q, d, credentials)
	}
	if d.Verdict == Ask && q.overridden() {
		// The user would be asked about one method, and the server may obey the other.
		return Decision{Verdict: Deny, Reason: BadRequest, Message: "it needs approval, and an override header names another method", Rule: d.Rule}
	}
	if d.Verdict != Monitor {
		d.Grants, d.Credentials, d.Asks = grants, credentials, asks
	}
	if grants == nil {
		d = p.withNeeds(&q, d, credentials)
	}
	if guard := p.decideLiteral(q.Target, d.Grants); guard.Verdict != Allow {
		return addressRefusal(d, guard)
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

// grantRequest returns the rules that allow q and the credentials that apply to it. If no rule allows it, d
// explains the nearest miss.
func (p *Policy) grantRequest(q Request, methods []string, path func() urlpath.Path) (grants []*Rule, credentials []*Credential, d Decision) {
	var needsTLS *Rule
	var refused, withheld Decision // These are the refusals by the git, graphql or mcp block of an allow rule and of a credential.
	miss, otherRepository, upgrade, field := "", "", "", ""
	objects := func(r *Rule) bool {
		d := r.scopeRefusal(&q)
		// The refusal of a block that could read the request is the more useful one.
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
		case r.credential.Cloud().signsInAt(q.Target):
			if miss = cmp.Or(miss, "no rule allows this path"); r.allows() && r.credential.Cloud().Answers(q.Target, q.Method, q.Path) {
				grants = append(grants, r)
			}
		case !r.allows():
			if i < 0 && r.reaches(&q, path) && r.unmatchedField(&q) == "" && (q.TLS || r.credential.insecure) && !objects(r) {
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
		case r.unmatchedField(&q) != "":
			field = cmp.Or(field, "no rule allows it: "+r.unmatchedField(&q))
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
	matched := grants
	grants, credentials = p.widen(&q, grants, credentials)
	credentials = withoutFallbacks(credentials)
	switch other := p.unwidened(&q, matched, credentials); {
	case other != nil:
		return nil, nil, refuse(NoRule, "no rule allows it with "+other.Rule.id)
	case grants != nil:
		d = Decision{Verdict: Allow, Reason: ByRule, Rule: grants[0]}
		if withheld.Rule != nil && credentials == nil {
			d.Message = "it goes without a secret, as " + withheld.Message
		}
	case refused.Rule != nil:
		d = refused
	case needsTLS != nil:
		d = plainHTTP(needsTLS)
	case miss != "" || upgrade != "" || field != "":
		d = refuse(NoRule, cmp.Or(upgrade, field, otherRepository, miss))
	default:
		d = p.noRule(q.Target)
	}
	return grants, credentials, d
}

// withoutWebSocket says why a credential's secret is not sent with an upgrade.
func (r *Rule) withoutWebSocket() Decision {
	return Decision{Rule: r, Message: fmt.Sprintf("%s at %s does not have websocket = true", r.id, r.position)}
}
