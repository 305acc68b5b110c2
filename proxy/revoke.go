package proxy

import (
	"net/http"
	"net/netip"
	"slices"
	"time"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/explain"
	"github.com/postern/postern/policy"
)

// objection returns what the policy now has against traffic that is under way, if anything.
func (t *trail) objection(pol *policy.Policy, d policy.Decision, target policy.Target, address *netip.AddrPort) (e audit.Event, objects bool) {
	if t.event.Reason == audit.Redirect && d.Reason == policy.NoRule {
		// The redirect itself may be long forgotten.
		d = redirected(pol, ruleName{policy.Layer(t.event.Layer), t.event.Rule}, d)
	}
	e = explain.Decided(t.event, d)
	switch {
	case d.Verdict == policy.Deny:
	case d.Verdict == policy.Ask && t.event.Reason != audit.Approved:
		e = denied(e, e.Reason, "it now needs approval")
	case address == nil:
		return e, false
	default:
		refused := t.proxy.dialer.Review(target, d.Grants, *address)
		if refused == nil {
			return e, false
		}
		e = explain.Decided(t.event, refused.Decision)
		e.Address = refused.Address.String()
	}
	return e, true
}

// takeBack records that the decision holds no longer.
func (t *trail) takeBack(e audit.Event) failure {
	e.Of, e.Question = t.event.Seq, ""
	return t.proxy.refuse(e, t.from)
}

// revoke resets a call that the policy would not carry as it is being carried.
func (c *call) revoke() bool {
	pol := c.proxy.config.Policy()
	d := c.proxy.decideConnection(pol, c.target)
	tunnelled := !c.perRequest.Load()
	address := c.address.Load()
	if !tunnelled {
		// Its requests have their own permits.
		if address = nil; d.Verdict == policy.Ask {
			return false
		}
	}
	e, objects := c.objection(pol, d, c.target, address)
	if !objects && tunnelled && (d.Inspect || c.raw && !d.RawTCP) {
		e, objects = denied(e, audit.Protocol, "the policy now wants to look into it; connect again"), true
		e.Inspect = true
	}
	if objects {
		c.takeBack(e)
		reset(c.client.Conn)
		c.cut()
	}
	return objects
}

// revoke ends a request that the policy would not send as it was sent.
func (x *exchange) revoke() bool {
	pol := x.proxy.config.Policy()
	d := x.proxy.pastNoProxy(x.request.Target, pol.Explain(x.request))
	e, objects := x.objection(pol, d, x.request.Target, x.address.Load())
	if c := x.use.Credential; !objects && c != nil && !slices.ContainsFunc(d.Credentials, c.Is) {
		e, objects = denied(explain.Citing(e, c.Rule), audit.Expired, c.Rule.ID()+" is no longer for this request"), true
	}
	if !objects {
		return false
	}
	x.revoked.Store(new(x.takeBack(e)))
	x.cut()
	// A client that reads slowly must not go on from what is buffered, nor keep the handler waiting.
	switch {
	case !x.answered.Load():
	case x.in.ProtoMajor == 1:
		reset(x.session.client.Conn)
	default:
		_ = http.NewResponseController(x.ResponseWriter).SetWriteDeadline(time.Unix(1, 0))
	}
	return true
}
