package policy

import (
	"slices"
	"strings"

	"github.com/postern/postern/internal/util/environ"
)

// YieldsTo reports whether other is used instead of c for a request that both match. That is so if c is
// optional and no placeholder tells the two apart. Of two optional credentials, the first by name wins.
func (c *Credential) YieldsTo(other *Credential) bool {
	return c.optional && (!other.optional || other.Name < c.Name) &&
		other.Capture == nil && (c.Env == other.Env || c.Env == "" || other.Env == "")
}

// withoutFallbacks leaves out each credential that yields to another of them.
func withoutFallbacks(credentials []*Credential) []*Credential {
	if len(credentials) < 2 {
		return credentials
	}
	return slices.DeleteFunc(slices.Clone(credentials), func(c *Credential) bool { return slices.ContainsFunc(credentials, c.YieldsTo) })
}

// dropOptional removes each optional credential whose variable is unset, or that another credential replaces
// for every request.
func (p *Policy) dropOptional(env []string) {
	kept := p.credentials(func(r *Rule) bool { return !r.credential.optional })
	p.grants = slices.DeleteFunc(p.grants, func(r *Rule) bool {
		c := r.credential
		if c == nil || !c.optional {
			return false
		}
		value, _ := environ.Lookup(env, c.Secret.Env)
		if strings.TrimSpace(value) == "" || slices.ContainsFunc(kept, c.replacedBy) {
			p.withheld = append(p.withheld, c.Secret.Env)
			return true
		}
		kept = append(kept, c)
		return false
	})
}

func (c *Credential) replacedBy(other *Credential) bool {
	r := other.Rule
	return c.YieldsTo(other) && !r.conditional() && r.allows() && len(r.except.entries) == 0 &&
		!slices.ContainsFunc(c.Rule.hosts.entries, func(e entry) bool { return !r.covers(e) })
}
