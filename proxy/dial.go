// Step 5 of 5: connect to the server. Every upstream connection is opened here, through
// internal/network/dial, which resolves the name and checks each address against the policy.

package proxy

import (
	"context"
	"errors"
	"net"
	"net/http"
	"sync"

	"github.com/postern/postern/broker"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/proxy/internal/upstream"
)

// A route is how a request travels upstream.
type route int

const (
	negotiated route = iota // HTTP/1.1, or HTTP/2 if the server's TLS offers it
	plainHTTP2              // HTTP/2 without TLS, because the client spoke that, as gRPC does
	relayed                 // as a plain request to the corporate proxy
	backInside              // to the client's own loopback

	// secretInClear is a flag for a request that gets a secret and has no TLS. Such requests have pools of their own.
	secretInClear route = 1 << 4
)

var errExposed = errors.New("a sandbox has exposed that port, so the secret was not sent; for a server in a sandbox, use an allow rule")

// leadsIntoSandbox reports whether conn goes to a port of this machine's loopback that a sandbox has exposed.
func (p *Proxy) leadsIntoSandbox(conn net.Conn) bool {
	at := remoteAddress(conn)
	return p.config.Exposed != nil && at != nil && at.Addr().Unmap().IsLoopback() && p.config.Exposed(at.Port())
}

// transportFor returns the connection pool that r may use.
func (p *Proxy) transportFor(r *request) http.RoundTripper {
	via := negotiated
	switch {
	case r.inside:
		via = backInside
	case r.subject.TLS || r.header["Upgrade"] != nil:
	case r.in.ProtoMajor == 2:
		via = plainHTTP2
	case p.dialer.Relays(r.subject.Target):
		via = relayed
	}
	if r.use.Credential != nil && !r.subject.TLS {
		via |= secretInClear
	}
	if !r.use.Scrubs() {
		return p.pools.get(r.policy, r.grants, via, nil, p.newPool)
	}
	return roundTripFunc(func(out *http.Request) (*http.Response, error) {
		return p.pools.get(r.policy, r.grants, via, broker.HandshakeOf(out), p.newPool).RoundTrip(out)
	})
}

type roundTripFunc func(*http.Request) (*http.Response, error)

func (f roundTripFunc) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// newPool returns a pool that dials only the addresses that grants admit.
func (p *Proxy) newPool(grants []*policy.Rule, via route, handshake *broker.Handshake) pool {
	inClear := via&secretInClear != 0
	via &^= secretInClear
	made := &upstream.Pool{TLS: handshake.Config(p.dialer.Upstream.TLS()), PlainHTTP2: via == plainHTTP2, Budget: &p.replays}
	switch via {
	case backInside:
		made.Dial = withQuota(p.dialInside)
	case relayed:
		relay := p.dialer.NewRelay(made, grants)
		made.Dial = withQuota(relay.Dial)
		return relay
	default:
		made.Dial = withQuota(func(ctx context.Context, address string) (net.Conn, error) {
			conn, err := p.dialRequest(ctx, address, grants)
			if err == nil && inClear && p.leadsIntoSandbox(conn) {
				conn.Close()
				return nil, errExposed
			}
			return conn, err
		})
	}
	return made
}

// withQuota counts each connection from the start of its dial until it is closed.
// Counting requests is not enough, because a connection outlasts its request.
func withQuota(dial func(ctx context.Context, address string) (net.Conn, error)) func(context.Context, string) (upstream.Socket, error) {
	return func(ctx context.Context, address string) (opened upstream.Socket, err error) {
		defer recoverDial(&err)
		release, ok := httpConnOf(ctx).client.admission.reserveUpstream()
		if !ok {
			return nil, errUpstreamFull
		}
		defer func() {
			if opened == nil {
				release()
			}
		}()
		conn, err := dial(ctx, address)
		if err != nil {
			return nil, err
		}
		return &upstreamConn{Conn: conn, address: remoteAddress(conn), addressText: conn.RemoteAddr().String(), release: sync.OnceFunc(release)}, nil
	}
}

// dialRequest opens a connection for a request that grants allow.
func (p *Proxy) dialRequest(ctx context.Context, address string, grants []*policy.Rule) (net.Conn, error) {
	if conn := httpConnOf(ctx).within.takeSpare(); conn != nil {
		return conn, nil
	}
	target, err := policy.ParseTarget(address, 0)
	if err != nil {
		return nil, err
	}
	return p.dialer.Dial(ctx, target, grants)
}

// dialInside opens a connection for a request to the client's own loopback.
func (p *Proxy) dialInside(_ context.Context, address string) (net.Conn, error) {
	target, err := policy.ParseTarget(address, 0)
	if err != nil {
		return nil, err
	}
	return p.config.Loopback.dial(target)
}

// dialTunnel opens a connection for a tunnel.
func (c *connection) dialTunnel() (net.Conn, error) {
	p := c.client.proxy
	if c.inside {
		return p.config.Loopback.dial(c.target)
	}
	conn, err := p.dialer.Dial(c.ctx, c.target, nil)
	if err != nil {
		return nil, err
	}
	if p.config.Logger.IsDebug() {
		p.config.Logger.Debug("upstream connected", "seq", c.entry.event.Seq, "address", conn.RemoteAddr())
	}
	c.address.Store(remoteAddress(conn))
	c.watch.recheckIfChanged()
	return conn, nil
}

// takeSpare returns the connection that dialTunnel opened for a client that then
// spoke HTTP. It returns nil if there is none, if it has been taken, or if c is nil.
func (c *connection) takeSpare() net.Conn {
	if c == nil {
		return nil
	}
	select {
	case conn := <-c.spare:
		return conn
	default:
		return nil
	}
}

func (c *connection) closeSpare() {
	if conn := c.takeSpare(); conn != nil {
		conn.Close()
	}
}
