package policy

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"time"
)

// reload copies from the running policy the settings that its sandbox was built from, which can't change
// during a run. It lists those that differ in p.postponed.
func (p *Policy) reload(running *Policy) {
	keep := func(same bool, what string) {
		if !same {
			p.postponed = append(p.postponed, what)
		}
	}
	keep(reflect.DeepEqual(p.filesystem, running.filesystem), "filesystem")
	keep(reflect.DeepEqual(p.environment, running.environment), "environment")
	keep(p.dns.Range == running.dns.Range, "dns range")
	p.upstream.Blocks = running.upstream.Blocks
	keep(reflect.DeepEqual(p.upstream, running.upstream), "upstream")
	p.filesystem, p.environment, p.dns.Range, p.upstream = running.filesystem, running.environment, running.dns.Range, running.upstream

	// An approver can be removed but not added, because the sandbox may have seen a new one's token.
	wanted, had := p.approver, running.approver
	wanted.At, wanted.Timeout, wanted.Silent = had.At, had.Timeout, had.Silent
	if (wanted.Command != nil || wanted.URL != "") && !reflect.DeepEqual(wanted, had) {
		keep(false, "approver, which is off until then")
		p.approver = Approver{Timeout: p.approver.Timeout, Silent: p.approver.Silent}
	}
	keep(reflect.DeepEqual(p.recording, running.recording), "audit record")
	keep(slices.EqualFunc(p.exports, running.exports, Export.same), "audit export")
	keep(reflect.DeepEqual(p.resources, running.resources), "resources")
	keep(reflect.DeepEqual(p.database, running.database), "database")
	p.recording, p.exports, p.resources, p.database = running.recording, running.exports, running.resources, running.database
	p.reloadSSH(running)
	p.reloadCredentials(running)
}

// reloadCredentials lets a credential's hosts, methods and paths change, and nothing else about it. A new
// credential waits for a restart, because the sandbox has no placeholder for it and may be able to read its
// source.
func (p *Policy) reloadCredentials(running *Policy) {
	earlier := running.credentials(func(*Rule) bool { return true })
	p.grants = slices.DeleteFunc(p.grants, func(r *Rule) bool {
		if r.credential == nil {
			return false
		}
		i := slices.IndexFunc(earlier, r.credential.sameButForScope)
		if i < 0 {
			p.postponed = append(p.postponed, fmt.Sprintf("%s, which is off until then", r.id))
			return true
		}
		r.credential.first = earlier[i].original()
		return false
	})
	// A host that was ever in a credential's scope may have the secret, so its replies still need scrubbing.
	for _, c := range earlier {
		if !slices.ContainsFunc(p.grants, func(r *Rule) bool { return r.credential != nil && r.credential.Is(c) && r.sameHosts(c.Rule) }) {
			p.grants = append(p.grants, c.retired())
		}
	}
}

// Is reports whether c and other are the same credential, even if a reload lies between them.
func (c *Credential) Is(other *Credential) bool { return c.original() == other.original() }

func (c *Credential) original() *Credential { return cmp.Or(c.first, c) }

func (c *Credential) sameButForScope(other *Credential) bool {
	settings := func(c Credential) Credential {
		c.Rule, c.first, c.injectOnly, c.insecure, c.optional = nil, nil, false, false, false
		return c
	}
	return c.Rule.position.Path == other.Rule.position.Path && reflect.DeepEqual(settings(*c), settings(*other))
}

func (r *Rule) sameHosts(other *Rule) bool {
	return slices.Equal(r.hosts.entries, other.hosts.entries) && slices.Equal(r.except.entries, other.except.entries)
}

// retired returns a rule that allows nothing and adds no secret, but keeps c's hosts inspected so that their
// replies are scrubbed.
func (c *Credential) retired() *Rule {
	r, kept := *c.Rule, *c
	kept.Rule, kept.first, kept.injectOnly = &r, c.original(), true
	r.credential, r.retired, r.expires = &kept, true, time.Unix(0, 0)
	return &r
}
