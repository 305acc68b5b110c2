package policy

// DecideName says whether a DNS query for h may be answered, which is so if any traffic to h could be
// allowed, approved or monitored.
func (p *Policy) DecideName(h Host) Decision {
	if p.limits.blocks == nil {
		return p.quietenName(h, p.decideName(h))
	}
	return p.quietenName(h, p.decideUnderLimit(p.limits.deniesName(h),
		func(r *Rule) bool { return r.namesSomePort(h) },
		func(p *Policy) Decision { return p.decideName(h) }))
}

// DecideConnection says whether a connection to t may be made, and how it is
// carried. The addresses that t resolves to still need DecideAddress.
func (p *Policy) DecideConnection(t Target) Decision {
	var d Decision
	if p.limits.blocks == nil {
		d = p.requireLogin(t, p.decideConnection(t))
	} else {
		d = p.decideUnderLimit(p.limits.deniesTarget(t),
			func(r *Rule) bool { return r.names(t) },
			func(p *Policy) Decision { return p.requireLogin(t, p.decideConnection(t)) })
	}
	return p.monitorConnection(t, p.quietenConnection(t, d))
}

// DecideRequest says whether an HTTP request may be sent, and with which credentials.
func (p *Policy) DecideRequest(q Request) Decision {
	var d Decision
	if p.limits.blocks == nil {
		d = p.decideRequest(q)
	} else {
		d = p.decideUnderLimit(p.limits.deniesTarget(q.Target),
			func(r *Rule) bool { return r.names(q.Target) },
			func(p *Policy) Decision { return p.decideRequest(q) })
	}
	d = p.refuseHTTPAtDatabase(q.Target, p.refuseDoomedPush(&q, d))
	// The body is not worth reading if a deny rule or the limit already refuses the request.
	if d.Verdict != Deny || d.Reason != ByRule && d.Reason != OverLimit || d.Rule != nil && d.Rule.scope != nil && !d.Capped {
		d.Unread = p.unread(&q)
	}
	d.ReadsFields = p.readsFields(&q)
	return p.monitorRequest(q, p.quietenRequest(q, d))
}
