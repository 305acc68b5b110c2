package policy

import (
	"maps"
)

// isPersonal reports whether layer is the operator's own user layer in a policy that serves a gateway's
// clients.
func (l *loader) isPersonal(layer Layer) bool { return l.policy.withoutPersonal && layer == User }

// mustDropPersonal reports whether the policy must be loaded again without the operator's own grants, because
// it has turned out to have clients.
func (p *Policy) mustDropPersonal(c Config) bool {
	return c.Serving && c.Running == nil && len(p.gateway.clients) > 0
}

// dropGrantsLater returns a function that removes all that the current file has granted since this call, if
// the file is the gateway operator's own. Restrictions and the upstream proxy stay.
func (f *fileLoader) dropGrantsLater() (drop func()) {
	if !f.isPersonal(f.doc.Layer) {
		return func() {}
	}
	p := f.policy
	before, set := *p, maps.Clone(p.environment.Set)
	return func() {
		p.grants, p.ssh, p.commands.allow = before.grants, before.ssh, before.commands.allow
		p.environment.Set, p.dns.Forward, p.upstream.addresses = set, before.dns.Forward, before.upstream.addresses
		if p.mode.looserThan(before.mode) {
			p.mode, p.modeAt = before.mode, before.modeAt
		}
		// With the operator's password, the upstream proxy would treat every client as the operator.
		u, had := &p.upstream, before.upstream
		if u.Proxy != had.Proxy {
			had = Upstream{}
		}
		u.User, u.Password, u.Gateway, u.Certificate, u.Key = had.User, had.Password, had.Gateway, had.Certificate, had.Key
	}
}
