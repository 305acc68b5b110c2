// Package dial is the only way out. It resolves a name once, has the policy
// judge each address, and connects to none but those that passed, or has the
// company's proxy connect.
package dial

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"net/url"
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
	// ownTTL is how long the list of this machine's addresses is believed.
	ownTTL = time.Second
)

// A RefusedError says that the policy admits none of a target's addresses.
type RefusedError struct {
	Address  netip.Addr
	Decision policy.Decision
}

func (e *RefusedError) Error() string { return e.Decision.Message }

// A Dialer is safe for concurrent use.
type Dialer struct {
	Policy   func() *policy.Policy
	Upstream *Upstream
	// Reserved reports whether a port of this machine is one of postern's own controls. It may be nil.
	Reserved func(port uint16) bool
	// Logger gets one debug line for each dial. It may be nil.
	Logger hclog.Logger

	resolved ttlmap.Map[question, []netip.Addr]
	glanced  ttlmap.Map[policy.Host, []netip.Addr]

	mu      sync.Mutex
	own     []netip.Addr
	ownTime time.Time
}

// Dial connects to a target that the policy has allowed. grants are as for
// Policy.DecideAddress.
func (d *Dialer) Dial(ctx context.Context, t policy.Target, grants []*policy.Rule) (conn net.Conn, err error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	var addrs []netip.Addr
	via := d.Upstream.proxyFor(t, t.Port == httpPort)
	if d.Logger != nil && d.Logger.IsDebug() {
		defer func(start time.Time) { d.log(t, via, addrs, conn, start, err) }(time.Now())
	}
	if via != nil {
		if err := d.vet(ctx, t, grants); err != nil {
			return nil, err
		}
		return d.Upstream.tunnel(ctx, via, t)
	}
	q := question{t.Host, d.Policy()}
	if addrs, err = d.resolve(ctx, q); err != nil {
		return nil, err
	}
	passed, refused := d.judge(t, grants, addrs)
	if len(passed) == 0 {
		return nil, refused
	}
	if conn, err = race(ctx, passed); err != nil {
		d.resolved.Put(q, nil, 0) // it may have moved
	}
	return conn, err
}

func (d *Dialer) log(t policy.Target, via *url.URL, resolved []netip.Addr, conn net.Conn, start time.Time, err error) {
	fields := []any{"target", t.String(), "took", time.Since(start)}
	if via != nil {
		fields = append(fields, "proxy", via.Host) // the whole URL may hold a password
	} else {
		fields = append(fields, "resolved", resolved)
	}
	if err != nil {
		d.Logger.Debug("dial failed", append(fields, "error", err)...)
	} else {
		d.Logger.Debug("dialled", append(fields, "address", conn.RemoteAddr())...)
	}
}

// judge returns the addresses that may be dialled, and the first refusal.
func (d *Dialer) judge(t policy.Target, grants []*policy.Rule, addrs []netip.Addr) (passed []netip.AddrPort, refused error) {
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
		} else if refused == nil {
			refused = &RefusedError{addr, decision}
		}
	}
	return passed, refused
}

func (d *Dialer) isControl(addr netip.Addr, port uint16, own []netip.Addr) bool {
	return d.Reserved != nil && (addr.IsLoopback() || addr.IsUnspecified() || slices.Contains(own, addr)) && d.Reserved(port)
}

// Review judges again a connection that Dial has made to peer. It looks nothing up.
func (d *Dialer) Review(t policy.Target, grants []*policy.Rule, peer netip.AddrPort) *RefusedError {
	addrs := []netip.Addr{peer.Addr()}
	if d.Upstream.proxyFor(t, t.Port == httpPort) != nil || d.Relays(t) {
		if addrs, _ = d.glanced.Get(t.Host); t.Host.Addr().IsValid() {
			addrs = []netip.Addr{t.Host.Addr()}
		} else {
			addrs = slices.DeleteFunc(slices.Clone(addrs), addrclass.IsFake)
		}
	}
	_, err := d.judge(t, grants, addrs)
	refused, _ := errors.AsType[*RefusedError](err)
	return refused
}

// vet is the address guard for a target that another proxy will dial. That may
// choose any address, so all must pass. Behind one, outside names often don't
// resolve here at all, and are then left to it.
func (d *Dialer) vet(ctx context.Context, t policy.Target, grants []*policy.Rule) error {
	addrs, err := d.glance(ctx, t.Host)
	if err != nil {
		return err
	}
	// A fake-IP resolver's answer says nothing of where its own proxy will go.
	if !t.Host.Addr().IsValid() {
		addrs = slices.DeleteFunc(slices.Clone(addrs), addrclass.IsFake)
	}
	_, refused := d.judge(t, grants, addrs)
	return refused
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
