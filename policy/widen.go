package policy

import (
	"slices"
	"strings"

	"github.com/postern/postern/internal/format/origin"
	"github.com/postern/postern/policy/internal/hclfile"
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
// preset's credential that reads the user's files.
func (r *Rule) mayWiden(c *Credential) bool {
	mine, theirs := r.position, c.Rule.position
	if mine.Layer != Project && r.bundle == "" {
		return mine.byAdmin() || !theirs.byAdmin()
	}
	return mine.Layer == theirs.Layer && r.bundle == c.Rule.bundle &&
		(!origin.Preset.Is(theirs.File) || !slices.ContainsFunc(c.Sources, func(s SecretSource) bool { return s.Env == "" }))
}

// mayCarry reports whether c's hosts, expiry and need for TLS allow it on q. Widening changes none of these.
func (c *Credential) mayCarry(q *Request) bool {
	return c.Rule.matches(q.Target) && (q.TLS || c.insecure)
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

// CredentialWarnings returns a warning for each name in an allow rule's credentials that has no effect.
func (p *Policy) IdleWidenings() (warnings []Problem) {
	for _, r := range p.grants {
		for _, name := range r.widens {
			if why := p.whyIdle(r, name); why != "" && r.position.Layer != Flags {
				warnings = append(warnings, problemAt(r.position, "%s does not add the credential %q: %s", r.id, name, why))
			}
		}
	}
	return warnings
}

func (p *Policy) whyIdle(r *Rule, name string) string {
	why := "there is none by that name, unless a run adds it with --use"
	for _, other := range p.limits.credentials {
		switch c := other.credential; {
		case c.Name != name:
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
