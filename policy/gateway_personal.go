package policy

import (
	"maps"
	"slices"
)

// isPersonal reports whether a layer is the operator's own, in a policy that serves a gateway's clients.
func (l *loader) isPersonal(layer Layer) bool { return l.policy.withoutPersonal && layer == User }

// mustDropPersonal reports whether the policy has turned out to serve clients with the operator's own grants.
func (p *Policy) mustDropPersonal(c Config) bool {
	return c.Serving && c.Running == nil && len(p.gateway.clients) > 0
}

// dropGrantsLater returns a function that takes back whatever a personal text has given
// a gateway's clients in the meantime. Restrictions and the route to the network stay.
func (f *fileLoader) dropGrantsLater() (drop func()) {
	if !f.isPersonal(f.doc.Layer) {
		return func() {}
	}
	p := f.policy
	before, set := *p, maps.Clone(p.environment.Set)
	return func() {
		p.grants, p.ssh, p.commands.allow = before.grants, before.ssh, before.commands.allow
		p.environment.Set, p.dns.Forward, p.upstream.addresses = set, before.dns.Forward, before.upstream.addresses
		// The modes are listed from the strictest.
		if was, _ := before.Mode(); slices.Index(modes, string(p.mode)) > slices.Index(modes, string(was)) {
			p.mode, p.modeAt = before.mode, before.modeAt
		}
		// With the operator's log-in, a proxy further up would serve every client as the operator.
		u, had := &p.upstream, before.upstream
		if u.Proxy != had.Proxy {
			had = Upstream{}
		}
		u.User, u.Password, u.Gateway, u.Certificate, u.Key = had.User, had.Password, had.Gateway, had.Certificate, had.Key
	}
}
