// Package dial makes every outgoing connection, and holds the address guard. It resolves a
// name once, has the policy check each address, and connects only to those that pass. So a
// name can't be made to resolve to a private address between the check and the connection.
// If a corporate proxy is configured, dial connects through it.
package dial

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/format/addrclass"
	"github.com/postern/postern/internal/util/ttlmap"
	"github.com/postern/postern/policy"
)

const (
	timeout  = 30 * time.Second
	httpPort = 80
	// ownTTL is how long the list of this machine's addresses is cached.
	ownTTL = time.Second
)

// A RefusedError says that the address guard has refused a target. Address is the first address that failed.
type RefusedError struct {
	Address  netip.Addr
	Decision policy.Decision
}

func (e *RefusedError) Error() string { return e.Decision.Message }

// A Dialer connects to hosts on behalf of clients. It is safe for concurrent use.
type Dialer struct {
	Policy   func() *policy.Policy
	Upstream *Upstream
	// Reserved, if not nil, reports whether postern itself listens on a port of this machine.
	// No client may connect to such a port.
	Reserved func(port uint16) bool
	// Logger, if not nil, gets a debug line for each step of a dial.
	Logger hclog.Logger

	resolved ttlmap.Map[question, []netip.Addr]
	proxied  ttlmap.Map[policy.Host, []netip.Addr] // for resolveProxied

	mu      sync.Mutex
	own     []netip.Addr
	ownTime time.Time
}

// Dial connects to a target that the policy has allowed. grants are the rules that
// allowed it, as for Policy.DecideAddress.
func (d *Dialer) Dial(ctx context.Context, t policy.Target, grants []*policy.Rule) (conn net.Conn, err error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	via, log := d.Upstream.proxyFor(t, t.Port == httpPort), d.debugLog(t)
	if log != nil {
		if via != nil {
			log = log.With("proxy", via.Host) // the whole URL may hold a password
		}
		defer func(start time.Time) { logDial(log, start, conn, err) }(time.Now())
	}
	if via != nil {
		if err := d.checkProxied(ctx, t, grants, log); err != nil {
			return nil, err
		}
		return d.Upstream.tunnel(ctx, via, t)
	}
	q := question{t.Host, d.Policy()}
	addrs, err := d.resolve(ctx, q, log)
	if err != nil {
		return nil, err
	}
	passed, refused := d.check(t, grants, addrs, log)
	if len(passed) == 0 {
		return nil, refused
	}
	if conn, err = race(ctx, passed, log); err != nil {
		d.resolved.Put(q, nil, 0) // the host may have moved
	}
	return conn, err
}

// debugLog returns a logger for a dial of t, or nil if debug logging is off. Callers test
// for nil before they build a line, so that logging costs nothing when it is off.
func (d *Dialer) debugLog(t policy.Target) hclog.Logger {
	if d.Logger == nil || !d.Logger.IsDebug() {
		return nil
	}
	return d.Logger.With("target", t.String())
}

func logDial(log hclog.Logger, start time.Time, conn net.Conn, err error) {
	if err != nil {
		log.Debug("dial failed", "error", err, "took", time.Since(start))
	} else {
		log.Debug("dialled", "address", conn.RemoteAddr(), "took", time.Since(start))
	}
}

// check is the address guard. It returns the addresses that may be dialled, and the first refusal.
func (d *Dialer) check(t policy.Target, grants []*policy.Rule, addrs []netip.Addr, log hclog.Logger) (passed []netip.AddrPort, refused error) {
	own, err := d.ownAddresses()
	if err != nil {
		return nil, err
	}
	p := d.Policy()
	for _, addr := range addrs {
		addr = addr.Unmap()
		decision := p.DecideAddress(t, grants, addr, own)
		if decision.Verdict == policy.Allow && d.isControl(addr, t.Port, own) {
			decision = policy.Decision{Verdict: policy.Deny, Reason: policy.Reason(audit.Control), Message: "it is postern's own page or port, which no client may reach"}
		}
		if decision.Verdict == policy.Allow {
			passed = append(passed, netip.AddrPortFrom(addr, t.Port))
			continue
		}
		if log != nil {
			log.Debug("address refused", "address", addr, "why", decision.Message)
		}
		if refused == nil {
			refused = &RefusedError{addr, decision}
		}
	}
	return passed, refused
}

func (d *Dialer) isControl(addr netip.Addr, port uint16, own []netip.Addr) bool {
	return d.Reserved != nil && (addr.IsLoopback() || addr.IsUnspecified() || slices.Contains(own, addr)) && d.Reserved(port)
}

// Review checks an open connection to peer against the current policy, after a reload. It
// returns nil if the connection may stay. It makes no DNS query.
func (d *Dialer) Review(t policy.Target, grants []*policy.Rule, peer netip.AddrPort) *RefusedError {
	addrs := []netip.Addr{peer.Addr()}
	if d.Upstream.proxyFor(t, t.Port == httpPort) != nil || d.Relays(t) {
		addrs, _ = d.proxied.Get(t.Host)
		addrs = realAddresses(t.Host, addrs)
	}
	_, err := d.check(t, grants, addrs, nil)
	refused, _ := errors.AsType[*RefusedError](err)
	return refused
}

// checkProxied is the address guard for a target that the corporate proxy will dial. That
// proxy may choose any of the addresses, so all must pass. Behind such a proxy, outside names
// often don't resolve locally at all, and those are left to it.
func (d *Dialer) checkProxied(ctx context.Context, t policy.Target, grants []*policy.Rule, log hclog.Logger) error {
	addrs, err := d.resolveProxied(ctx, t.Host)
	if err != nil {
		return err
	}
	if log != nil {
		log.Debug("resolved for the address guard only", "addresses", addrs)
	}
	_, refused := d.check(t, grants, realAddresses(t.Host, addrs), log)
	return refused
}

// realAddresses drops the fake IPs from what h resolved to. They come from a resolver that
// belongs to another proxy, and say nothing about where that proxy will connect.
func realAddresses(h policy.Host, resolved []netip.Addr) []netip.Addr {
	if h.Addr().IsValid() {
		return []netip.Addr{h.Addr()}
	}
	return slices.DeleteFunc(slices.Clone(resolved), addrclass.IsFake)
}

func (d *Dialer) ownAddresses() ([]netip.Addr, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if time.Since(d.ownTime) < ownTTL {
		return d.own, nil
	}
	nets, err := net.InterfaceAddrs()
	if err != nil {
		return nil, err
	}
	d.own, d.ownTime = nil, time.Now()
	for _, n := range nets {
		if p, err := netip.ParsePrefix(n.String()); err == nil {
			d.own = append(d.own, p.Addr().Unmap())
		}
	}
	return d.own, nil
}
