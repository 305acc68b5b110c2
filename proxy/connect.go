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
	"strings"
	"sync/atomic"
	"time"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/explain"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/proxy/internal/sniff"
	"github.com/postern/postern/proxy/internal/socks"
)

const (
	httpPort  = 80
	httpsPort = 443
)

// An answer is what a client waits for before it goes ahead.
type answer int

const (
	noAnswer answer = iota
	httpAnswer
	socksAnswer
)

// A call is a client's wish to connect to one target.
type call struct {
	door   audit.Door
	client *sniff.Conn
	target policy.Target
	awaits answer

	trail
	permit     permit
	allowed    context.Context // ends when the call may go on no longer
	cut        context.CancelFunc
	raw        bool                           // anything may be carried
	perRequest atomic.Bool                    // it carries HTTP, and each request is decided
	address    atomic.Pointer[netip.AddrPort] // that a tunnel has dialled
	secure     bool                           // the proxy has ended TLS
	cork       *corkedConn                    // under that TLS
	spare      chan net.Conn                  // a connection that was made before it was known to be for HTTP
}

// established tells the client to go ahead.
func (c *call) established() bool {
	var err error
	switch c.awaits {
	case httpAnswer:
		_, err = io.WriteString(c.client, "HTTP/1.1 200 Connection established\r\n\r\n")
	case socksAnswer:
		err = socks.Answer(c.client, socks.Succeeded)
	case noAnswer:
	}
	c.awaits = noAnswer
	return err == nil
}

// fail turns the client away, in the only words that it can still understand.
func (c *call) fail(f failure) {
	const accessDenied = "\x15\x03\x03\x00\x02\x02\x31" // a fatal TLS alert
	switch {
	case c.awaits == httpAnswer:
		f.writeRaw(c.client, true)
	case c.awaits == socksAnswer:
		_ = socks.Answer(c.client, f.socksCode())
	case f.event.Reason == audit.ServerName:
		_, _ = io.WriteString(c.client, accessDenied)
	default:
		reset(c.client.Conn)
	}
}

// connect decides on a call and carries it.
func (p *Proxy) connect(c *call) sequel {
	_ = c.client.SetDeadline(time.Time{})
	if refused := p.admitCall(c); refused != nil {
		c.fail(*refused)
		return nil
	}
	var d policy.Decision
	w := waiter{ctx: p.alive, client: c.client.Conn, halfCloses: c.awaits == noAnswer && c.target.Port != httpPort && c.target.Port != httpsPort, call: c}
	current := func() policy.Decision {
		d := p.decideConnection(p.config.Policy(), c.target)
		if d.Verdict == policy.Ask && d.Inspect {
			// Nothing is dialled until a request has been approved.
			d.Verdict, d.Message = policy.Allow, "its requests will be asked about"
		}
		return d
	}
	e := p.settle(w, current, func() audit.Event {
		p.watched.begin(&c.permit)
		d = current()
		return explain.Decided(audit.Event{Kind: audit.Connect, Door: c.door, Host: c.target.Host.String(), Port: c.target.Port}, d)
	})
	var refused *failure
	if c.trail, refused = p.open(e, c.client); refused != nil {
		c.fail(*refused)
		return nil
	}
	c.allowed, c.cut = context.WithCancel(p.alive)
	c.raw = d.RawTCP
	c.perRequest.Store(d.Inspect)
	c.permit.keep(c.revoke)
	return sequel(func() sequel { return p.carry(c, d) }).then(func() { c.permit.end(); c.cut() })()
}

func (p *Proxy) carry(c *call, d policy.Decision) sequel {
	named := !c.target.Host.Addr().IsValid()
	switch {
	case d.RawTCP:
		return p.tunnel(c, unchecked)
	case d.Inspect, named && c.target.Port == httpPort:
		p.inspect(c, d.Inspect)
	case named && c.target.Port == httpsPort:
		return p.tunnel(c, tlsOnly)
	case c.awaits == noAnswer && p.dialer.Relays(c.target) && c.beginsWithHTTP():
		p.inspect(c, false)
	default:
		return p.tunnel(c, anyProtocol)
	}
	return nil
}

func (p *Proxy) decideConnection(pol *policy.Policy, t policy.Target) policy.Decision {
	return p.redirects.decideConnection(pol, t, p.pastNoProxy(t, pol.DecideConnection(t)))
}

// beginsWithHTTP waits only a moment, as the server may be the one to speak first.
// A company's proxy takes requests for ports that it opens no tunnel to.
func (c *call) beginsWithHTTP() bool {
	defer func() { _ = c.client.SetReadDeadline(time.Time{}) }()
	_ = c.client.SetReadDeadline(time.Now().Add(sniffPause))
	return c.client.Protocol() == sniff.HTTP
}

// inspect serves a call that may carry only HTTP, ending its TLS if it may.
func (p *Proxy) inspect(c *call, endTLS bool) {
	c.perRequest.Store(true)
	_ = c.client.SetDeadline(time.Now().Add(greetingTimeout))
	if !c.established() {
		return
	}
	// Browsers open web ports ahead of need. Elsewhere, a silent client is one
	// that waits for the server to speak.
	isWeb := c.target.Port == httpPort || c.target.Port == httpsPort
	if err := c.client.Wait(); err != nil && (isWeb || !errors.Is(err, os.ErrDeadlineExceeded)) {
		return
	}
	var conn net.Conn = c.client
	switch protocol := c.client.Protocol(); {
	case (protocol == sniff.HTTP || protocol == sniff.HTTP2) && c.target.Port != httpsPort:
	case protocol == sniff.TLS && c.target.Port != httpPort && endTLS:
		if conn = p.endTLS(c); conn == nil {
			return
		}
	case c.target.Port == httpsPort:
		c.fail(c.refuse(audit.Protocol, "port 443 carries only TLS"))
		return
	case c.target.Port == httpPort:
		c.fail(c.refuse(audit.Protocol, "port 80 carries only HTTP"))
		return
	default:
		c.fail(c.refuse(audit.Protocol, "this port carries only HTTP, as "+cmp.Or(c.event.Message, "it is inspected")))
		return
	}
	s := &session{door: c.door, client: c.client, call: c}
	if p.serveSession(conn, s); c.secure && !s.used.Load() {
		c.finish(abandoned)
	}
}

// abandoned is all that can be known of a client such as Node, which hangs up
// on a certificate without a word. Others only open one connection too many.
var abandoned = audit.Event{
	Reason:  audit.Abandoned,
	Message: "the client left with no request; if it rejected the certificate, it must trust postern's CA, as this host is inspected",
}

// endTLS returns nil if the handshake is refused or fails.
func (p *Proxy) endTLS(c *call) net.Conn {
	if !c.checkServerName(false) {
		return nil
	}
	if g := c.client.Guest; g != nil && g.IsGateway(c.target.Host) {
		c.fail(c.refuse(audit.Control, "it is the gateway's own name, for which no certificate is minted"))
		return nil
	}
	c.cork = &corkedConn{Conn: c.client}
	conn := tls.Server(c.cork, &tls.Config{
		NextProtos:             []string{"h2", "http/1.1"},
		SessionTicketsDisabled: true,
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
			return p.authority.Certificate(c.target.Host)
		},
	})
	if err := conn.Handshake(); err != nil {
		if errors.Is(err, io.EOF) {
			c.finish(abandoned)
		} else {
			c.finish(audit.Event{
				Reason:  audit.Handshake,
				Message: fmt.Sprintf("the client gave up on TLS (%v); it must trust postern's CA, as this host is inspected", err),
			})
		}
		return nil
	}
	c.secure = true
	return conn
}

// checkServerName turns the client away unless its ClientHello names the
// target, or names nothing and need not.
func (c *call) checkServerName(required bool) bool {
	_ = c.client.SetReadDeadline(time.Now().Add(greetingTimeout))
	name, err := c.client.ServerName()
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		c.fail(c.refuse(audit.Protocol, fmt.Sprintf("its TLS ClientHello was not complete after %v", greetingTimeout)))
	case err != nil:
		c.fail(c.refuse(audit.Protocol, "its TLS ClientHello can't be read"))
	case name == "" && required:
		c.fail(c.refuse(audit.ServerName, "its TLS names no server"))
	case name != "" && !namesHost(name, c.target.Host):
		c.fail(c.refuse(audit.ServerName, fmt.Sprintf("its TLS names another server, %.100q", name)))
	default:
		return true
	}
	return false
}

func namesHost(name string, want policy.Host) bool {
	got, err := policy.ParseHost(name)
	isLocal := got.IsLocalhost() || got.Addr().IsUnspecified() || strings.HasSuffix(got.String(), ".localhost")
	return err == nil && (got == want || isLocal && want.IsLocalhost())
}

// reset closes a connection so that its peer sees an error and not an end.
func reset(c net.Conn) {
	c = beneath(c)
	if tcp, ok := c.(interface{ SetLinger(int) error }); ok {
		_ = tcp.SetLinger(0)
	}
	c.Close()
}

// beneath returns the socket under the TLS of a gateway or a company's proxy.
func beneath(c net.Conn) net.Conn {
	if secure, ok := c.(*tls.Conn); ok {
		return secure.NetConn()
	}
	return c
}
