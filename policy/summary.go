package policy

import (
	"maps"
	"slices"
)

// NetworkGrants lists, for the log, the rules and settings that let traffic
// out. It names no secret or source of one, and counts a hosts_file's entries.
func (p *Policy) NetworkGrants() []string {
	all := p.describeGrants("", p.grants)
	for _, c := range p.Clients() {
		all = append(all, c.Policy.describeGrants("client."+c.Name+" ", c.Rules())...)
	}
	for _, prefix := range p.upstream.addresses {
		all = append(all, "addresses "+prefix.String())
	}
	return append(all, prefixed("forward ", p.dns.Forward)...)
}

func (p *Policy) describeGrants(owner string, rules []*Rule) (all []string) {
	for _, r := range rules {
		if r.kind.restricts() || r.retired || r.expired() || !p.limits.counts(r, nil) {
			continue
		}
		text := owner + r.id + " " + r.brief()
		if p.limits.first(func(b *Limit) bool { return b.capsAddress }) != nil && !r.position.byAdmin() {
			// Comparing a long list with the limit would delay the start.
			c, capped := Cap{}, true
			if r.lists == nil {
				c, capped = p.capOf(r)
			}
			if c.Whole {
				continue
			} else if capped {
				text += "; as far as the admin's limit allows"
			}
		}
		all = append(all, text)
	}
	return all
}

// SandboxGrants lists, for the log, what a sandbox gets of the host. It has no variable's value.
func (p *Policy) SandboxGrants() []string {
	fs, workspace := p.filesystem, "workspace write"
	if fs.ReadOnly {
		workspace = "workspace read"
	}
	return slices.Concat(
		[]string{workspace}, prefixed("read ", fs.Read), prefixed("write ", fs.Write), prefixed("sockets ", fs.Sockets),
		prefixed("unprotect ", slices.Concat(fs.Unprotect...)), prefixed("reveal ", slices.Concat(fs.Reveal...)),
		prefixed("pass ", p.environment.Pass), prefixed("set ", slices.Sorted(maps.Keys(p.environment.Set))),
	)
}

func prefixed(prefix string, values []string) (all []string) {
	for _, value := range values {
		all = append(all, prefix+value)
	}
	return all
}
