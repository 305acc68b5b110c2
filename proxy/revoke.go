package proxy

import (
	"maps"
	"net/http"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/explain"
	"github.com/postern/postern/policy"
)

// Recheck ends the connections and requests that the policy no longer allows.
// Call it after Config.Policy has begun to return a new policy.
func (p *Proxy) Recheck() {
	pol := p.config.Policy()
	p.watchExpiry(pol)
	p.pools.keepOnly(pol)
	p.watched.checkAll()
}

// revoke resets the connection if the current policy would refuse it, or would look
// at it more closely than the proxy is doing. It reports whether it did so.
func (c *connection) revoke() bool {
	if c.inside {
		return false
	}
	p := c.client.proxy
	pol := p.config.Policy()
	d := p.decideConnection(pol, c.target)
	tunnelled := !c.inspected.Load()
	address := c.address.Load()
	if !tunnelled {
		// Each of its requests is watched by itself, with its own address and its own approval.
		if address = nil; d.Verdict == policy.Ask {
			return false
		}
	}
	e, refused := c.entry.review(pol, d, c.target, address)
	if !refused && tunnelled && (d.Inspect || c.rawTCP && !d.RawTCP) {
		e, refused = denied(e, audit.Protocol, "the policy now wants to look into it; connect again"), true
		e.Inspect = true
	}
	if why := c.login.outdated(d); !refused && why != "" {
		e, refused = denied(e, audit.Expired, why), true
	}
	if refused {
		c.entry.overturn(e)
		c.client.reset()
		c.cancel()
	}
	return refused
}

// revoke ends the request if the current policy would refuse it, or would not give it
// the same credential. It reports whether it did so.
func (f *forwarder) revoke() bool {
	if f.inside {
		return false
	}
	pol := f.proxy.config.Policy()
	d := pol.Explain(f.subject)
	e, refused := f.entry.review(pol, d, f.subject.Target, f.address.Load())
	if c := f.use.Credential; !refused && c != nil && !slices.ContainsFunc(d.Credentials, c.Is) {
		e, refused = denied(explain.Citing(e, c.Rule), audit.Expired, c.Rule.ID()+" is no longer for this request"), true
	}
	if !refused {
		return false
	}
	f.revoked.Store(f.entry.overturn(e))
	f.cancel()
	// A slow client must neither go on reading what is buffered nor keep the handler waiting.
	switch {
	case !f.answered.Load():
	case f.in.ProtoMajor == 1:
		f.conn.client.reset()
	default:
		_ = http.NewResponseController(f.w).SetWriteDeadline(longAgo)
	}
	return true
}

// review reports whether traffic that the entry allowed must end now that pol's decision
// on it is d, and returns the event for that. address is nil if nothing has been dialled.
func (l *logEntry) review(pol *policy.Policy, d policy.Decision, target policy.Target, address *netip.AddrPort) (e audit.Event, refused bool) {
	p := l.client.proxy
	if l.event.Reason == audit.Redirect && d.Reason == policy.NoRule {
		// A download may outlast the redirect that opened it, so only the rule is checked.
		d = redirected(pol, ruleName{policy.Layer(l.event.Layer), l.event.Rule}, d)
	}
	d = p.denyUpstreamProxy(target, d)
	e = explain.Decided(l.event, d)
	switch {
	case d.Verdict == policy.Deny:
	case d.Verdict == policy.Ask && l.event.Reason != audit.Approved:
		e = denied(e, e.Reason, "it now needs approval")
	case address == nil:
		return e, false
	default:
		guard := p.dialer.Review(target, d.Grants, *address)
		if guard == nil {
			return e, false
		}
		e = explain.Decided(l.event, guard.Decision)
		e.Address = guard.Address.String()
	}
	return e, true
}

// A watchlist holds the connections and requests that are under way, so that Recheck can find them.
type watchlist struct {
	generation atomic.Uint64 // counts the calls of checkAll

	mu      sync.Mutex
	watches map[*watch]struct{}
}

// A watch is the place of one connection or request in a watchlist.
type watch struct {
	list       *watchlist
	generation uint64 // the list's, from just before the decision

	mu     sync.Mutex
	revoke func() bool // nil once the traffic has ended or been revoked
}

// mark must be called before the policy is read for a decision. Then start can tell
// whether the policy has changed in between.
func (l *watchlist) mark(w *watch) { w.list, w.generation = l, l.generation.Load() }

// start has revoke called after each change of policy, until it returns true or stop is called.
func (w *watch) start(revoke func() bool) {
	w.revoke = revoke
	w.list.mu.Lock()
	w.list.watches[w] = struct{}{}
	w.list.mu.Unlock()
	w.recheckIfChanged()
}

// recheckIfChanged calls revoke if the policy has changed since the decision. It is also
// called once the upstream address is known, which an earlier check could not see.
func (w *watch) recheckIfChanged() {
	if w.list.generation.Load() != w.generation {
		w.check()
	}
}

func (w *watch) check() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.revoke != nil && w.revoke() {
		w.revoke = nil
	}
}

// stop ends the watch, and waits for a check that has already begun.
func (w *watch) stop() {
	w.list.mu.Lock()
	delete(w.list.watches, w)
	w.list.mu.Unlock()
	w.mu.Lock()
	defer w.mu.Unlock()
	w.revoke = nil
}

func (l *watchlist) checkAll() {
	l.generation.Add(1)
	l.mu.Lock()
	all := slices.Collect(maps.Keys(l.watches))
	l.mu.Unlock()
	for _, w := range all {
		w.check()
	}
}
