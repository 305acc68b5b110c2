package policy

import (
	"cmp"
	"slices"
	"strings"

	"github.com/postern/postern/policy/internal/urlpath"
)

// Needs is what a new allow rule must say, besides a request's own host, method
// and path, for that request to succeed.
type Needs struct {
	Credential string   // Credential is a credential that the rule must name.
	Methods    []string // Methods are extra methods, from method override headers.
	Addresses  []string // Addresses are the non-public ranges that other rules allow for this host.
}

// intendedCredential returns the credential that the client expects to be added to q. It returns nil if that
// is unclear, or if one of covering, the credentials that already apply to q, will do.
func (p *Policy) intendedCredential(q *Request, covering []*Credential) *Credential {
	candidates := withoutFallbacks(p.credentials(func(r *Rule) bool {
		if q.Placeholders != nil {
			return r.matches(q.Target) && slices.Contains(q.Placeholders, r.credential.Name)
		}
		return r.credential.Capture == nil && r.credential.mayCarry(q)
	}))
	serves := func(c *Credential) bool {
		return slices.Contains(q.Placeholders, c.Name) || q.Placeholders == nil && c.Capture == nil ||
			slices.ContainsFunc(candidates, func(named *Credential) bool { return named.YieldsTo(c) })
	}
	if len(candidates) == 0 || len(candidates) > 1 && q.Placeholders == nil || slices.ContainsFunc(covering, serves) {
		return nil
	}
	return candidates[0]
}

// widensByPath reports whether the user can safely add c to q with an allow rule for its method and path.
// That is unsafe if it would bypass c's git, graphql or mcp block.
func (c *Credential) widensByPath(q *Request) bool {
	return c.mayCarry(q) && !c.Rule.position.byAdmin() && c.Rule.scope == nil && !q.echoes()
}

// withNeeds fills in d.Needs for a request that no grant allows. For Ask it also adds the intended
// credential, so that one approval is enough.
func (p *Policy) withNeeds(q *Request, d Decision, covering []*Credential) Decision {
	if d.Verdict == Deny && d.Reason != NoRule && d.Reason != Expired {
		return d
	}
	for _, method := range q.Overrides {
		if !isKnownMethod(method) {
			method = "?" // An arbitrary header value must not reach the log.
		}
		if method != q.Method && !slices.Contains(d.Needs.Methods, method) {
			d.Needs.Methods = append(d.Needs.Methods, method)
		}
	}
	switch c := p.intendedCredential(q, covering); {
	case c == nil:
	case c.widensByPath(q):
		if d.Needs.Credential = c.Name; d.Verdict == Ask {
			d.Grants, d.Credentials = c.with(d.Grants, d.Credentials)
		}
		if c.Rule.allows() {
			return d // The credential's own addresses will apply.
		}
	case d.Verdict != Deny:
	case !c.mayCarry(q):
		return plainHTTP(c.Rule)
	default:
		d.Rule = cmp.Or(d.Rule, c.Rule)
	}
	for _, r := range p.grants {
		if d.Verdict == Deny && r.allows() && r.names(q.Target) {
			for _, prefix := range r.addresses {
				d.Needs.Addresses = append(d.Needs.Addresses, prefix.String())
			}
		}
	}
	d.Needs.Addresses = slices.Compact(slices.Sorted(slices.Values(d.Needs.Addresses)))
	return d
}

// CanAllow reports whether an allow rule with exactly these methods and this path would load and match them.
func CanAllow(methods []string, path string) bool {
	p, err := urlpath.Compile(path, urlpath.Options{})
	return err == nil && p.Match(urlpath.Read(path)) &&
		!slices.ContainsFunc(methods, func(m string) bool { return m != strings.ToUpper(m) || m == "CONNECT" || misspeltMethod(m) != "" })
}

func plainHTTP(credential *Rule) Decision {
	return Decision{Verdict: Deny, Reason: PlainHTTP, Message: credential.id + " is not sent over plain HTTP", Rule: credential}
}
