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
	"github.com/postern/postern/internal/serve/oidc"
	"github.com/postern/postern/policy"
)

// A visit is one connection of a client. It is that connection's guest.Host.
type visit struct {
	gateway *Gateway
	tenant  *tenant
	socket  net.Conn
	event   audit.Event
	retire  context.CancelFunc
	leave   func()

	mu     sync.Mutex
	id     identity
	expiry *time.Timer // nil if id has no end
}

// admit hands a connection to its client's proxy, or refuses it as one too
// many. It reports false, and does neither, if r is no longer the roster.
func (g *Gateway) admit(a *arrival, id identity, r *roster) bool {
	t := id.tenant
	a.event.Client = t.name
	v := &visit{gateway: g, tenant: t, socket: a.socket, event: a.event}
	g.mu.Lock()
	if g.roster.Load() != r {
		g.mu.Unlock()
		return false
	}
	crowded := g.checkShare(t)
	if most := t.client.Load().Connections; most > 0 && t.connections >= most {
		crowded = fmt.Errorf("client %s may have %s open", t.name, explain.Count(most, "connection"))
	}
	if crowded != nil {
		g.mu.Unlock()
		a.turnAway(&g.crowding, http.StatusTooManyRequests, audit.TooMany, crowded)
		return true
	}
	conn := &clientconn.Conn{Conn: a.conn, Host: v, Client: t.name, Door: a.event.Door, Pending: a.pending}
	conn.Retiring, v.retire = context.WithCancel(g.retiring)
	v.hold(id)
	stop := context.AfterFunc(t.alive, v.cut)
	v.leave = sync.OnceFunc(func() {
		stop()
		v.retire()
		v.hold(identity{})
		g.mu.Lock()
		defer g.mu.Unlock()
		delete(g.visits, v)
		t.connections--
		g.open.Done()
	})
	g.visits[v] = struct{}{}
	t.connections++
	g.open.Add(1)
	g.mu.Unlock()

	_ = a.socket.SetDeadline(time.Time{})
	select {
	case t.arrivals <- conn:
	case <-t.alive.Done():
		conn.Close()
	}
	return true
}

// hold has the connection retire when id ends, so that the client comes back with a newer proof.
func (v *visit) hold(id identity) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.id = id; v.expiry != nil {
		v.expiry.Stop()
	}
	if !id.until.IsZero() {
		v.expiry = time.AfterFunc(time.Until(id.until), v.retire)
	}
}

func (v *visit) identity() identity {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.id
}

// cut ends the connection so that the client sees an error and not an end.
func (v *visit) cut() {
	if tcp, ok := v.socket.(*net.TCPConn); ok {
		_ = tcp.SetLinger(0)
	}
	v.socket.Close()
}

// recheck cuts the connection unless r takes what it has shown for the same client.
func (v *visit) recheck(r *roster) {
	held := v.identity()
	if held.tenant == nil {
		return // it has left
	}
	if id, err := r.identify(v.gateway.alive, held.proof); err != nil || id.tenant != v.tenant {
		e := v.event
		e.Decision, e.Reason, e.Message = audit.Deny, audit.Unidentified, "the policy has changed, and no longer takes it for client "+v.tenant.name
		v.gateway.strangers.add(e)
		v.cut()
	}
}

func (v *visit) Confirm(ctx context.Context, header http.Header) error {
	held := v.identity()
	if held.tenant == nil {
		return errors.New("the connection has ended")
	}
	if header != nil && held.uid == nil {
		token, err := tokenIn(header)
		if err != nil {
			return err
		} else if token != held.token {
			return v.renew(ctx, proof{at: time.Now(), chain: held.chain, token: token})
		}
	}
	if held.uid == nil && time.Since(held.until) > oidc.Leeway {
		return errors.New("the token or certificate that opened this connection has expired; connect again")
	}
	if held.by != v.gateway.roster.Load() {
		// recheck may be waiting for an issuer's keys, and nothing is served meanwhile.
		return v.renew(ctx, held.proof)
	}
	return nil
}

// renew takes another proof, if it is the same client's.
func (v *visit) renew(ctx context.Context, p proof) error {
	r := v.gateway.roster.Load()
	id, err := r.identify(ctx, p)
	if err != nil {
		return err
	} else if id.tenant != v.tenant {
		return errors.New("the connection was opened by another client; open a new one")
	}
	v.hold(id)
	if now := v.gateway.roster.Load(); now != r {
		v.recheck(now)
	}
	return nil
}

func (v *visit) Count() (time.Duration, error) { return v.tenant.count() }
func (v *visit) IsGateway(h policy.Host) bool  { return v.gateway.names(h) }
func (v *visit) Leave()                        { v.leave() }
