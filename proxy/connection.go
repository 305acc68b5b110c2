// Step 2 of 5: decide on a connection, and then tunnel it or inspect it.

package proxy

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/explain"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/proxy/internal/cork"
	"github.com/postern/postern/proxy/internal/sniff"
	"github.com/postern/postern/proxy/internal/socks"
)

const (
	httpPort  = 80
	httpsPort = 443
)

// A connectReply is the kind of reply that a client waits for before it uses its connection.
type connectReply int

const (
	noReply connectReply = iota
	httpReply
	socksReply
)

// A connection is a client's connection to one target, from when the client asks for it.
type connection struct {
	client *client
	target policy.Target
	inside bool         // target is on the client's own loopback, where the policy has no say
	awaits connectReply // noReply once the client has been told to go ahead

	entry  logEntry
	watch  watch
	ctx    context.Context // ends when the connection is closed or revoked
	cancel context.CancelFunc

	// These tell revoke how the connection is being carried.
	rawTCP    bool                           // its first bytes are not checked
	inspected atomic.Bool                    // it carries HTTP, and each request gets a decision
	address   atomic.Pointer[netip.AddrPort] // what a tunnel has dialled

	login    *login        // nil unless the target is a database that has a credential
	underTLS *cork.Conn    // nil unless the proxy terminates the client's TLS
	spare    chan net.Conn // holds a tunnel's upstream connection after the client turned out to speak HTTP
}

// serve decides on the connection, logs the decision, and carries the traffic. If
// that is a tunnel, serve returns it for the caller to run. Otherwise it returns nil when it is done.
func (c *connection) serve() *tunnel {
	p := c.client.proxy
	_ = c.client.SetDeadline(time.Time{})
	if refused := c.client.admission.admitConnection(c); refused != nil {
		c.fail(refused)
		return nil
	}
	c.target, c.inside = c.client.routeLoopback(c.target)
	var d policy.Decision
	decide := func() audit.Event {
		if p.watched.mark(&c.watch); c.inside {
			d.RawTCP = true
			return allowInside(c.newEvent(), c.target)
		}
		d = c.decide()
		return explain.Decided(c.newEvent(), d)
	}
	e := decide()
	for e.Decision == audit.Ask {
		e = p.ask(waiter{ctx: p.alive, client: c.client, halfCloses: c.awaits == noReply && !c.isWebPort(), current: c.decide}, e, decide)
	}
	var refused *failure
	if c.entry, refused = p.logDecision(e, c.client); refused != nil {
		c.fail(refused)
		return nil
	}
	c.ctx, c.cancel = context.WithCancel(p.alive)
	c.client.allowed, c.rawTCP = c, d.RawTCP
	c.inspected.Store(d.Inspect)
	if d.Logins != nil {
		c.login = &login{connection: c, protocol: d.Logins[0].Database.Protocol}
	}
	c.watch.start(c.revoke)

	switch {
	case c.login != nil:
		c.login.serve()
	case c.mustInspect(d):
		c.inspect(d.Inspect)
	case d.RawTCP:
		return c.openTunnel(unchecked)
	case c.hasName() && c.target.Port == httpsPort:
		return c.openTunnel(tlsOnly)
	case c.awaits == noReply && p.dialer.Relays(c.target) && c.beginsWithHTTP():
		// A corporate proxy may forward requests to ports for which it refuses tunnels.
		c.inspect(false)
	default:
		return c.openTunnel(anyProtocol)
	}
	return nil
}

// decide returns the current policy's decision. It may be called from any goroutine.
func (c *connection) decide() policy.Decision {
	p := c.client.proxy
	d := p.decideConnection(p.config.Policy(), c.target)
	if d.Verdict == policy.Ask && d.Inspect {
		// This is safe, because nothing is dialled until a request has been approved.
		d.Verdict, d.Message = policy.Allow, "its requests will be asked about"
	} else if d.Verdict == policy.Deny && d.Inspect && d.Reason == policy.NoRule && !d.Capped && c.client.name == "" {
		// Likewise nothing is dialled for a request that is refused. A gateway's client gets no remedy.
		d.Verdict, d.Message = policy.Allow, "its requests will be refused one by one, to show which bucket they are for"
	}
	return d
}

// recordDeferredRefusal logs the refusal of a connection that was accepted only so that its requests could be
// refused, and that brought none. Otherwise a client that distrusts postern's CA would fail with no block.
func (c *connection) recordDeferredRefusal() {
	p := c.client.proxy
	if d := p.decideConnection(p.config.Policy(), c.target); c.entry.event.Reason == audit.NoRule && d.Verdict == policy.Deny && d.Inspect {
		c.entry.overturn(explain.Decided(c.entry.event, d))
	}
}

func (p *Proxy) decideConnection(pol *policy.Policy, t policy.Target) policy.Decision {
	return p.denyUpstreamProxy(t, p.redirects.decideConnection(pol, t, pol.DecideConnection(t)))
}

// denyUpstreamProxy refuses connections to the corporate proxy when no rule matches.
// Otherwise monitor mode would let a client tunnel through it and bypass every rule.
func (p *Proxy) denyUpstreamProxy(t policy.Target, d policy.Decision) policy.Decision {
	if d.Reason == policy.NoRule {
		if proxies := p.dialer.Upstream.Hosts(); slices.Contains(proxies, t.Host.String()) {
			d.Verdict = policy.Deny
			return explain.UpstreamProxy(proxies, t.Host, d)
		}
	}
	return d
}

func (c *connection) newEvent() audit.Event {
	return audit.Event{Kind: audit.Connect, Door: c.client.door, Host: c.target.Host.String(), Port: c.target.Port}
}

func (c *connection) hasName() bool   { return !c.target.Host.Addr().IsValid() }
func (c *connection) isWebPort() bool { return c.target.Port == httpPort || c.target.Port == httpsPort }

// mustInspect reports whether the connection may carry only HTTP. On port 80 that
// is how the proxy checks that requests name the host that was allowed.
func (c *connection) mustInspect(d policy.Decision) bool {
	return !d.RawTCP && (d.Inspect || c.hasName() && c.target.Port == httpPort)
}

// beginsWithHTTP waits only a moment for the client, because the server may be the one to speak first.
func (c *connection) beginsWithHTTP() bool {
	defer func() { _ = c.client.SetReadDeadline(time.Time{}) }()
	_ = c.client.SetReadDeadline(time.Now().Add(sniffPause))
	return c.client.Protocol() == sniff.HTTP
}

// inspect serves the connection as HTTP, so that each request goes to serveRequest.
// It refuses any other protocol, and also TLS unless mayTerminateTLS is set.
func (c *connection) inspect(mayTerminateTLS bool) {
	c.inspected.Store(true)
	_ = c.client.SetDeadline(time.Now().Add(greetingTimeout))
	if !c.confirm() {
		return
	}
	// Browsers open web ports before they need them, so silence there is no error. On
	// other ports a silent client is waiting for the server to speak, and is refused below.
	if err := c.client.Wait(); err != nil && (c.isWebPort() || !errors.Is(err, os.ErrDeadlineExceeded)) {
		return
	}
	server, h := c.client.proxy.server, &httpConn{client: c.client, within: c}
	switch protocol := c.client.Protocol(); {
	case (protocol == sniff.HTTP || protocol == sniff.HTTP2) && c.target.Port != httpsPort:
		server.serve(c.client, h)
	case protocol == sniff.TLS && c.target.Port != httpPort && mayTerminateTLS:
		if conn := c.terminateTLS(); conn != nil {
			if server.serve(conn, h); !h.used.Load() {
				c.entry.finish(abandoned)
			}
		}
		if !h.used.Load() {
			c.recordDeferredRefusal()
		}
	case c.target.Port == httpsPort:
		c.deny(audit.Protocol, "port 443 carries only TLS")
	case c.target.Port == httpPort:
		c.deny(audit.Protocol, "port 80 carries only HTTP")
	default:
		c.deny(audit.Protocol, "this port carries only HTTP, as "+cmp.Or(c.entry.event.Message, "it is inspected"))
	}
}

// abandoned is the result for a client that sent no request. Node hangs up like that,
// with no alert, when it rejects a certificate. Other clients just open a connection too many.
var abandoned = audit.Event{
	Reason:  audit.Abandoned,
	Message: "the client left with no request; if it rejected the certificate, it must trust postern's CA, as this host is inspected",
}

// terminateTLS shakes hands with the client as the target. It returns nil if the handshake is refused or fails.
func (c *connection) terminateTLS() *tls.Conn {
	if !c.checkServerName(false) {
		return nil
	}
	if !c.client.admission.mayImpersonate(c.target.Host) {
		c.deny(audit.Control, "it is the gateway's own name, for which no certificate is minted")
		return nil
	}
	p := c.client.proxy
	c.underTLS = &cork.Conn{Conn: c.client}
	conn := tls.Server(c.underTLS, &tls.Config{
		NextProtos:             []string{"h2", "http/1.1"},
		SessionTicketsDisabled: true,
		GetCertificate:         func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return p.issuer.Certificate(c.target.Host) },
	})
	switch err := conn.Handshake(); {
	case err == nil:
		if conn.ConnectionState().NegotiatedProtocol == "h2" {
			c.underTLS.Coalesce()
		}
		return conn
	case errors.Is(err, io.EOF):
		c.entry.finish(abandoned)
	default:
		c.entry.finish(audit.Event{
			Reason:  audit.Handshake,
			Message: fmt.Sprintf("the client gave up on TLS (%v); it must trust postern's CA, as this host is inspected", err),
		})
	}
	return nil
}

// checkServerName reports whether the client's ClientHello names the target, and
// refuses the client if not. A ClientHello with no name passes unless one is required.
func (c *connection) checkServerName(required bool) bool {
	_ = c.client.SetReadDeadline(time.Now().Add(greetingTimeout))
	name, err := c.client.ServerName()
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		c.deny(audit.Protocol, fmt.Sprintf("its TLS ClientHello was not complete after %v", greetingTimeout))
	case err != nil:
		c.deny(audit.Protocol, "its TLS ClientHello can't be read")
	case name == "" && required:
		c.deny(audit.ServerName, "its TLS names no server")
	case name != "" && !namesHost(name, c.target.Host):
		c.deny(audit.ServerName, fmt.Sprintf("its TLS names another server, %.100q", name))
	default:
		return true
	}
	return false
}

// namesHost reports whether name is want. All names for the loopback count as the same.
func namesHost(name string, want policy.Host) bool {
	got, err := policy.ParseHost(name)
	isLocal := got.IsLocalhost() || got.Addr().IsUnspecified() || strings.HasSuffix(got.String(), ".localhost")
	return err == nil && (got == want || isLocal && want.IsLocalhost())
}

// confirm tells the client to go ahead, and reports whether it is still there.
func (c *connection) confirm() bool {
	var err error
	switch c.awaits {
	case httpReply:
		_, err = io.WriteString(c.client, "HTTP/1.1 200 Connection established\r\n\r\n")
	case socksReply:
		err = socks.Answer(c.client, socks.Succeeded)
	case noReply:
	}
	c.awaits = noReply
	return err == nil
}

// deny refuses a connection that had been allowed, because of what the client has sent since.
func (c *connection) deny(reason audit.Reason, message string) {
	c.fail(c.entry.overturn(denied(c.entry.event, reason, message)))
}

// fail reports f to the client, in whichever protocol that expects next.
func (c *connection) fail(f *failure) {
	const accessDenied = "\x15\x03\x03\x00\x02\x02\x31" // a fatal TLS alert
	switch {
	case c.awaits == httpReply:
		f.writeRaw(c.client, true)
	case c.awaits == socksReply:
		_ = socks.Answer(c.client, f.socksCode())
	case f.event.Reason == audit.ServerName:
		_, _ = io.WriteString(c.client, accessDenied)
	default:
		c.client.reset()
	}
}
