package gateway

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/explain"
	"github.com/postern/postern/internal/network/clientconn"
	"github.com/postern/postern/internal/network/netconn"
	"github.com/postern/postern/internal/serve/oidc"
	"github.com/postern/postern/policy"
)

// A clientConn is the gateway's side of an authenticated connection. It implements clientconn.Gateway.
type clientConn struct {
	gateway   *Gateway
	tenant    *tenant
	socket    net.Conn
	event     audit.Event
	retire    context.CancelFunc
	stopReset func() bool // cancels the reset that the tenant's end would cause

	mu     sync.Mutex
	id     identity
	expiry *time.Timer // nil if id never expires
}

// admit hands a connection to its client's proxy, or refuses it if the client has too many. If r is no longer
// the current registry, admit does neither and reports false, and the caller must identify the client again.
func (g *Gateway) admit(n *newConn, id identity, r *registry) bool {
	t := id.tenant
	n.event.Client = t.name
	c := &clientConn{gateway: g, tenant: t, socket: n.socket, event: n.event}
	g.mu.Lock()
	if g.registry.Load() != r {
		g.mu.Unlock()
		return false
	}
	refused := g.checkShare(t)
	if most := t.client.Load().Connections; most > 0 && t.connections >= most {
		refused = fmt.Errorf("client %s may have %s open", t.name, explain.Count(most, "connection"))
	}
	if refused != nil {
		g.mu.Unlock()
		n.reject(g.overloaded, http.StatusTooManyRequests, audit.TooMany, refused)
		return true
	}
	conn := &clientconn.Conn{Conn: n.conn, Gateway: c, Client: t.name, Door: n.event.Door, Pending: n.pending}
	conn.Retiring, c.retire = context.WithCancel(g.retiring)
	c.setIdentity(id)
	c.stopReset = context.AfterFunc(t.alive, c.reset)
	g.conns[c] = struct{}{}
	t.connections++
	g.open.Add(1)
	g.mu.Unlock()

	_ = n.socket.SetDeadline(time.Time{})
	if !t.listener.Offer(conn) {
		conn.Close()
		c.Release()
	}
	return true
}

// setIdentity also makes the connection retire when id expires, so that the client reconnects with a newer
// token or certificate.
func (c *clientConn) setIdentity(id identity) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.id = id; c.expiry != nil {
		c.expiry.Stop()
	}
	if !id.until.IsZero() {
		c.expiry = time.AfterFunc(time.Until(id.until), c.retire)
	}
}

func (c *clientConn) identity() identity {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.id
}

func (c *clientConn) reset() { netconn.Reset(c.socket) }

// recheck resets the connection unless r identifies it as the same client as before.
func (c *clientConn) recheck(r *registry) {
	held := c.identity()
	if held.tenant == nil {
		return // it has been released
	}
	if id, err := r.identify(c.gateway.alive, held.proof); err != nil || id.tenant != c.tenant {
		e := c.event
		e.Decision, e.Reason, e.Message = audit.Deny, audit.Unidentified, "the policy has changed, and no longer takes it for client "+c.tenant.name
		_, _ = c.gateway.unidentified.Write(e) // the connection ends either way
		c.reset()
	}
}

func (c *clientConn) Authenticate(ctx context.Context, header http.Header) error {
	held := c.identity()
	if held.tenant == nil {
		return errors.New("the connection has ended")
	}
	if header != nil && held.uid == nil {
		token, err := tokenIn(header)
		if err != nil {
			return err
		} else if token != held.token {
			return c.reauthenticate(ctx, proof{at: time.Now(), chain: held.chain, token: token})
		}
	}
	if held.uid == nil && time.Since(held.until) > oidc.Leeway {
		return errors.New("the token or certificate that opened this connection has expired; connect again")
	}
	if held.by != c.gateway.registry.Load() {
		// The policy has changed. recheck may still be waiting for an issuer's keys, and no request may be
		// served on the old identity meanwhile.
		return c.reauthenticate(ctx, held.proof)
	}
	return nil
}

// reauthenticate replaces the connection's identity, provided that p identifies the same client.
func (c *clientConn) reauthenticate(ctx context.Context, p proof) error {
	r := c.gateway.registry.Load()
	id, err := r.identify(ctx, p)
	if err != nil {
		return err
	} else if id.tenant != c.tenant {
		return errors.New("the connection was opened by another client; open a new one")
	}
	c.setIdentity(id)
	if now := c.gateway.registry.Load(); now != r {
		c.recheck(now)
	}
	return nil
}

func (c *clientConn) CountRequest() (time.Duration, error) { return c.tenant.countRequest() }
func (c *clientConn) IsOwnName(h policy.Host) bool         { return c.gateway.isOwnName(h) }

func (c *clientConn) BeginStream() error {
	c.gateway.mu.Lock()
	defer c.gateway.mu.Unlock()
	if err := c.gateway.checkShare(c.tenant); err != nil {
		return err
	}
	c.gateway.streams++
	c.tenant.streams++
	return nil
}

func (c *clientConn) EndStream() {
	c.gateway.mu.Lock()
	defer c.gateway.mu.Unlock()
	c.gateway.streams--
	c.tenant.streams--
}

func (c *clientConn) Release() {
	c.stopReset()
	c.retire()
	c.setIdentity(identity{})
	c.gateway.mu.Lock()
	defer c.gateway.mu.Unlock()
	delete(c.gateway.conns, c)
	c.tenant.connections--
	c.gateway.open.Done()
}
