package policy

import (
	"cmp"
	"slices"
	"strings"

	"github.com/postern/postern/internal/format/origin"
	"github.com/postern/postern/policy/internal/hclfile"
	"github.com/postern/postern/policy/internal/urlpath"
)

// readWidens reads which credentials an allow rule adds to the requests that it allows.
func readWidens(r *Rule, v hclfile.Value) {
	items := v.List()
	r.widens = texts(items)
	r.describe("with the credentials", items)
}

// Widens reports whether the rule adds the named credential to the requests that it allows.
func (r *Rule) Widens(name string) bool { return slices.Contains(r.widens, name) }

// mayWiden reports whether r may add c to its requests. Only the admin may widen the admin's credentials. A
// project or a bundle may widen only a credential that it could have written itself, which excludes a
// preset's credential that reads the user's files or shares a log-in.
func (r *Rule) mayWiden(c *Credential) bool {
	mine, theirs := r.position, c.Rule.position
	if mine.Layer != Project && r.bundle == "" {
		return mine.byAdmin() || !theirs.byAdmin()
	}
	return mine.Layer == theirs.Layer && r.bundle == c.Rule.bundle && !c.sharesLogin() &&
		(!origin.Preset.Is(theirs.File) || !slices.ContainsFunc(c.Sources, func(s SecretSource) bool { return s.Env == "" }))
}

// mayCarry reports whether c's hosts, expiry and need for TLS allow it on q. Widening changes none of these.
func (c *Credential) mayCarry(q *Request) bool {
	return c.Rule.matches(q.Target) && (q.TLS || c.insecure) && !c.Cloud().signsInAt(q.Target)
}

// echoes reports whether the server is asked to send the request back, headers and all.
func (q *Request) echoes() bool { return isEcho(q.Method) || slices.ContainsFunc(q.Overrides, isEcho) }

func isEcho(method string) bool {
	return strings.EqualFold(method, "TRACE") || strings.EqualFold(method, "TRACK")
}

// with adds c to a request's credentials, and its rule to the grants so that its addresses count.
func (c *Credential) with(grants []*Rule, credentials []*Credential) ([]*Rule, []*Credential) {
	if slices.Contains(credentials, c) {
		return grants, credentials
	} else if c.Rule.allows() {
		grants = append(grants, c.Rule)
	}
	return grants, append(credentials, c)
}

// widen adds the credentials that the grants for q name.
func (p *Policy) widen(q *Request, grants []*Rule, credentials []*Credential) ([]*Rule, []*Credential) {
	for _, r := range grants {
		if r.widens == nil || r.methods == nil && q.echoes() {
			continue
		}
		for _, c := range p.CredentialsAt(q.Target) {
			if r.Widens(c.Name) && r.mayWiden(c) && c.mayCarry(q) {
				grants, credentials = c.with(grants, credentials)
			}
		}
	}
	return grants, credentials
}

// unwidened returns the credential whose placeholder q holds, if all of q's grants were written to add other
// credentials. An agent that has both a key and a log-in sends now one and now the other. Sent with no secret,
// its request would fail at the server with no hint of why, so it is refused with a remedy instead.
func (p *Policy) unwidened(q *Request, grants []*Rule, covering []*Credential) *Credential {
	if q.Placeholders == nil || grants == nil || slices.ContainsFunc(grants, func(r *Rule) bool { return r.widens == nil }) {
		return nil
	}
	c := p.intendedCredential(q, covering)
	if c == nil || !c.widensByPath(q) || slices.ContainsFunc(grants, func(r *Rule) bool { return r.Widens(c.Name) }) {
		return nil
	}
	return c
}

// CredentialWarnings returns a warning for each name in an allow rule's credentials that has no effect.
func (p *Policy) CredentialWarnings() (warnings []Problem) {
	named := map[string][]*Rule{}
	for _, r := range p.limits.credentials {
		named[r.credential.Name] = append(named[r.credential.Name], r)
	}
	for _, r := range p.grants {
		for _, name := range r.widens {
			if why := r.whyIdle(named[name]); why != "" && r.position.Layer != Flags {
				warnings = append(warnings, problemAt(r.position, "%s does not add the credential %q: %s", r.id, name, why))
			}
		}
	}
	return warnings
}

// whyIdle says why the rule adds none of the credentials, which have one name, or returns "".
func (r *Rule) whyIdle(credentials []*Rule) string {
	why := "there is none by that name, unless a run adds it with --use"
	for _, other := range credentials {
		switch c := other.credential; {
		case !r.mayWiden(c) && other.position.byAdmin():
			why = "only an admin can widen it"
		case !r.mayWiden(c):
			why = "only a rule in your own policy can widen it"
		case !other.retired && !slices.ContainsFunc(r.hosts.entries, func(e entry) bool { return overlap(&other.hosts, e) }):
			why = "it goes only to its own hosts, and this rule names none of them"
		default:
			return ""
		}
	}
	return why
}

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
			return r.matches(q.Target) && slices.Contains(q.Placeholders, r.credential.Name) && !r.credential.Cloud().signsInAt(q.Target)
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
	// Of several that share a placeholder, a new rule can add only one that has no block.
	return cmp.Or(first(candidates, func(c *Credential) bool { return c.widensByPath(q) }), candidates[0])
}

// widensByPath reports whether the user can safely add c to q with an allow rule for its method and path.
// That is unsafe if it would bypass c's matchers, or its git, graphql or mcp block.
func (c *Credential) widensByPath(q *Request) bool {
	return c.mayCarry(q) && !c.Rule.position.byAdmin() && c.Rule.scope == nil && c.Rule.matchers == nil && !q.echoes()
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
