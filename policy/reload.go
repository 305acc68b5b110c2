package policy

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"time"
)

// reload copies from the running policy the settings that its sandbox was built from, which can't change
// during a run. It lists those that differ in p.postponed. admit is Config.Admit.
func (p *Policy) reload(running *Policy, admit func(*Policy, *Credential) error) {
	keep := func(same bool, what string) {
		if !same {
			p.postponed = append(p.postponed, what)
		}
	}
	keep(reflect.DeepEqual(p.filesystem, running.filesystem), "filesystem")
	environment := running.environment
	if admit != nil {
		environment.Set = p.environment.Set
	}
	keep(reflect.DeepEqual(p.environment, environment), "environment")
	keep(p.dns.Range == running.dns.Range, "dns range")
	p.upstream.Blocks = running.upstream.Blocks
	keep(reflect.DeepEqual(p.upstream, running.upstream), "upstream")
	p.filesystem, p.environment, p.dns.Range, p.upstream = running.filesystem, environment, running.dns.Range, running.upstream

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
	keep((p.containers == nil) == (running.containers == nil), "containers")
	p.containers = running.containers
	p.reloadSSH(running, admit != nil)
	p.reloadCredentials(running, admit)
}

// reloadCredentials lets a credential's hosts, methods, paths, user and databases change. Any other change makes it a new
// credential, which is off unless admit accepts it, because the sandbox may be able to read its source.
func (p *Policy) reloadCredentials(running *Policy, admit func(*Policy, *Credential) error) {
	earlier, off := running.credentials(func(r *Rule) bool { return !r.credential.Keyless }), map[*Rule]bool{}
	for _, c := range p.Credentials() {
		what := c.Rule.id + ", which is off until then"
		if i := slices.IndexFunc(earlier, c.sameButForScope); i >= 0 {
			c.first = earlier[i].original()
		} else if admit == nil {
			p.postponed, off[c.Rule] = append(p.postponed, what), true
		} else if err := admit(p, c); err != nil {
			p.postponed, off[c.Rule] = append(p.postponed, fmt.Sprintf("%s: %v", what, err)), true
		}
		if off[c.Rule] && c.optional {
			p.grants = append(p.grants, c.keyless())
		}
	}
	p.grants = slices.DeleteFunc(p.grants, func(r *Rule) bool { return off[r] })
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
		if c.Database != nil {
			c.Database = &DatabaseLogin{Protocol: c.Database.Protocol, URLEnv: c.Database.URLEnv, Options: c.Database.Options}
		}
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
