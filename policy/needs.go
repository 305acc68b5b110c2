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
	Credential string   // that the rule must name
	Methods    []string // from override headers
	Addresses  []string // that the host's other rules admit
}

// meant returns the credential that q's client counts on, unless covering, the
// credentials whose scope holds q, has one that serves.
func (p *Policy) meant(q *Request, covering []*Credential) *Credential {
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

// widensByPath reports whether the user may, and safely can, add c to q with a
// rule for its method and path. Such a rule would go round a git, graphql or mcp block.
func (c *Credential) widensByPath(q *Request) bool {
	return c.mayCarry(q) && !c.Rule.position.byAdmin() && c.Rule.scope == nil && !q.echoes()
}

// withNeeds completes the decision for a request that no grant allows. A
// question then includes the credential that is meant, so that approving it is enough.
func (p *Policy) withNeeds(q *Request, d Decision, covering []*Credential) Decision {
	if d.Verdict == Deny && d.Reason != NoRule && d.Reason != Expired {
		return d
	}
	for _, method := range q.Overrides {
		if !isKnownMethod(method) {
			method = "?" // no other header value is logged
		}
		if method != q.Method && !slices.Contains(d.Needs.Methods, method) {
			d.Needs.Methods = append(d.Needs.Methods, method)
		}
	}
	switch c := p.meant(q, covering); {
	case c == nil:
	case c.widensByPath(q):
		if d.Needs.Credential = c.Name; d.Verdict == Ask {
			d.Grants, d.Credentials = c.with(d.Grants, d.Credentials)
		}
		if c.Rule.allows() {
			return d // its addresses come with it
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

// Spellable reports whether a grant with just these methods and this path would load, and match them.
func Spellable(methods []string, path string) bool {
	p, err := urlpath.Compile(path, urlpath.Options{})
	return err == nil && p.Match(urlpath.Read(path)) &&
		!slices.ContainsFunc(methods, func(m string) bool { return m != strings.ToUpper(m) || m == "CONNECT" || misspeltMethod(m) != "" })
}

func plainHTTP(credential *Rule) Decision {
	return Decision{Verdict: Deny, Reason: PlainHTTP, Message: credential.id + " is not sent over plain HTTP", Rule: credential}
}
