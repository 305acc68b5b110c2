// This file is the only place where the proxy meets the gateway of postern serve.

package proxy

import (
	"net/http"
	"time"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/network/clientconn"
	"github.com/postern/postern/policy"
)

// adoptFromGateway reports whether a gateway has handed the client over. If so, it takes on
// what the gateway knows, and unwraps the connection so that a Unix socket can still be spliced.
func (c *client) adoptFromGateway() bool {
	from, ok := c.raw().(*clientconn.Conn)
	if ok {
		c.Conn.Conn, c.Pending = from.Conn, from.Pending
		c.name, c.door, c.retiring, c.admission = from.Client, from.Door, from.Retiring, gatewayAdmission{from.Gateway}
	}
	return ok
}

// A gatewayAdmission has the gateway check a client's identity, its rate limit and its share of the file descriptors.
type gatewayAdmission struct{ gateway clientconn.Gateway }

// admitConnection counts a connection against the client's rate, unless each request in it will be counted.
func (a gatewayAdmission) admitConnection(c *connection) *failure {
	if d := c.decide(); d.Verdict != policy.Deny && c.mustInspect(d) {
		return nil
	}
	if wait, err := a.gateway.CountRequest(); err != nil {
		return refuseGatewayClient(c.client, c.newEvent(), audit.Rate, err, wait)
	}
	return nil
}

func (a gatewayAdmission) beginRequest(r *http.Request, h *httpConn) *failure {
	header := r.Header
	if h.within != nil {
		header = nil // only the CONNECT had a Proxy-Authorization
	}
	if err := a.gateway.Authenticate(r.Context(), header); err != nil {
		return refuseGatewayClient(h.client, h.earlyEvent(r), audit.Unidentified, err, 0)
	}
	delete(r.Header, "Proxy-Authorization")
	if h.isConnect(r) {
		return nil // admitConnection counts it
	}
	if wait, err := a.gateway.CountRequest(); err != nil {
		return refuseGatewayClient(h.client, h.earlyEvent(r), audit.Rate, err, wait)
	}
	if r.ProtoMajor == 2 {
		if err := a.gateway.BeginStream(); err != nil {
			return refuseGatewayClient(h.client, h.earlyEvent(r), audit.TooMany, err, 0)
		}
	}
	return nil
}

func (a gatewayAdmission) endRequest(r *http.Request, _ *httpConn) {
	if r.ProtoMajor == 2 {
		a.gateway.EndStream()
	}
}

// reserveUpstream always succeeds, because the client's share includes its upstream connections.
func (gatewayAdmission) reserveUpstream() (func(), bool)     { return func() {}, true }
func (a gatewayAdmission) mayImpersonate(h policy.Host) bool { return !a.gateway.IsOwnName(h) }
func (a gatewayAdmission) release()                          { a.gateway.Release() }

func refuseGatewayClient(c *client, e audit.Event, reason audit.Reason, why error, retryAfter time.Duration) *failure {
	f := c.proxy.refuse(denied(e, reason, why.Error()), c)
	f.retryAfter = retryAfter
	return f
}
