package policy

// isPersonal reports whether layer is the operator's own user layer in a policy that serves a gateway's
// clients.
func (l *loader) isPersonal(layer Layer) bool { return l.policy.withoutPersonal && layer == User }

// dropGrantsSince removes all that a gateway operator's own file has granted since the snapshot before.
// Restrictions and the upstream proxy stay.
func (p *Policy) dropGrantsSince(before *Policy) {
	p.grants, p.ssh, p.commands.allow = before.grants, before.ssh, before.commands.allow
	p.environment.Set, p.dns.Forward, p.upstream.addresses = before.environment.Set, before.dns.Forward, before.upstream.addresses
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
