// Step 5 of 5: connect to the server. Every upstream connection is opened here, through
// internal/network/dial, which resolves the name and checks each address against the policy.

package proxy

import (
	"context"
	"net"
	"net/http"
	"time"

	"github.com/postern/postern/broker"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/proxy/internal/upstream"
)

// streamWindow is how far an HTTP/2 server may get ahead of a slow client. It caps
// the memory that a reply takes, and also its speed, at this much for each round trip.
const streamWindow = 2 << 20

// A route is how a request travels upstream.
type route int

const (
	negotiated route = iota // HTTP/1.1, or HTTP/2 if the server's TLS offers it
	plainHTTP2              // HTTP/2 without TLS, because the client spoke that, as gRPC does
	relayed                 // as a plain request to the corporate proxy
	backInside              // to the client's own loopback
)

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
	if !r.use.Scrubs() {
		return p.pools.get(r.policy, r.grants, via, nil, p.newPool)
	}
	return roundTripFunc(func(out *http.Request) (*http.Response, error) {
		return p.pools.get(r.policy, r.grants, via, broker.HandshakeOf(out), p.newPool).RoundTrip(out)
	})
}

type roundTripFunc func(*http.Request) (*http.Response, error)

func (f roundTripFunc) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// newPool returns a pool that dials only the addresses that grants admit. It sets no
// timeout on the wait for a reply, because a model may think for a long time.
func (p *Proxy) newPool(grants []*policy.Rule, via route, handshake *broker.Handshake) pool {
	t := &http.Transport{
		DialContext: func(ctx context.Context, _, address string) (net.Conn, error) {
			return p.dialRequest(ctx, address, grants)
		},
		TLSClientConfig:       handshake.Config(p.dialer.Upstream.TLS()),
		HTTP2:                 &http.HTTP2Config{MaxReceiveBufferPerStream: streamWindow},
		ForceAttemptHTTP2:     true,
		DisableCompression:    true,
		MaxIdleConns:          1024,
		MaxIdleConnsPerHost:   512,
		IdleConnTimeout:       90 * time.Second,
		TLSHandshakeTimeout:   30 * time.Second,
		ExpectContinueTimeout: time.Second,
	}
	var made pool = t
	switch via {
	case negotiated:
		made = &upstream.Pool{Transport: t}
	case plainHTTP2:
		t.Protocols = new(http.Protocols)
		t.Protocols.SetUnencryptedHTTP2(true)
	case backInside:
		t.DialContext = p.dialInside
	case relayed:
		made = p.dialer.NewRelay(t, grants, newUpstreamConn) // this replaces t.DialContext
	}
	t.DialContext = withQuota(t.DialContext)
	return made
}

type dialFunc func(ctx context.Context, network, address string) (net.Conn, error)

// withQuota counts each connection from the start of its dial until it is closed.
// Counting requests is not enough, because a dial goes on after its request is cancelled.
func withQuota(next dialFunc) dialFunc {
	return func(ctx context.Context, network, address string) (conn net.Conn, err error) {
		defer recoverDial(&err)
		release, ok := httpConnOf(ctx).client.admission.reserveUpstream()
		if !ok {
			return nil, errUpstreamFull
		}
		defer func() {
			if opened, ok := conn.(*upstreamConn); ok {
				context.AfterFunc(opened.open, release)
			} else {
				release()
			}
		}()
		return next(ctx, network, address)
	}
}

// dialRequest opens a connection for a request that grants allow.
func (p *Proxy) dialRequest(ctx context.Context, address string, grants []*policy.Rule) (net.Conn, error) {
	if conn := httpConnOf(ctx).within.takeSpare(); conn != nil {
		return newUpstreamConn(conn), nil
	}
	target, err := policy.ParseTarget(address, 0)
	if err != nil {
		return nil, err
	}
	conn, err := p.dialer.Dial(ctx, target, grants)
	if err != nil {
		return nil, err
	}
	return newUpstreamConn(conn), nil
}

// dialInside opens a connection for a request to the client's own loopback.
func (p *Proxy) dialInside(_ context.Context, _, address string) (net.Conn, error) {
	target, err := policy.ParseTarget(address, 0)
	if err != nil {
		return nil, err
	}
	conn, err := p.config.Loopback.dial(target)
	if err != nil {
		return nil, err
	}
	return newUpstreamConn(conn), nil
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
