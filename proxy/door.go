// Step 1 of 5: accept a client, and find out where it wants to go.

package proxy

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"log"
	"net"
	"net/http"
	"net/netip"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/elazarl/goproxy"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/network/clientconn"
	"github.com/postern/postern/internal/network/netconn"
	"github.com/postern/postern/internal/util/platform"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/proxy/internal/sniff"
	"github.com/postern/postern/proxy/internal/socks"
)

// Serve accepts HTTP proxy requests, CONNECT and SOCKS5 on l, until l or the proxy
// is closed. It also accepts clients that talk to l as if it were the origin server,
// as curl --unix-socket does. It authenticates nobody, so l must be private.
func (p *Proxy) Serve(l net.Listener) error {
	if l.Addr().Network() == "unix" {
		return p.accept(l, audit.SocketDoor, p.readTarget)
	}
	return p.accept(l, audit.ProxyDoor, p.readTarget)
}

// ServeDirect accepts connections that were redirected to l, so that their local
// address is the one that the client dialled: a fake IP, a loopback port or a real address.
func (p *Proxy) ServeDirect(l net.Listener) error {
	return p.accept(l, audit.DirectDoor, p.directTarget)
}

// A socketListener is a listener whose queue of connections can be polled.
type socketListener interface {
	syscall.Conn
	SetDeadline(time.Time) error
}

func (p *Proxy) accept(l net.Listener, door audit.Door, findTarget func(*client) *connection) error {
	defer l.Close()
	if !p.work.begin() {
		return nil
	}
	defer p.work.end()
	// A client may have connected, written and exited just before Close. So Close at
	// first only interrupts Accept, and the connections in the queue are still served.
	queue, hasQueue := l.(socketListener)
	if address, ok := l.Addr().(*net.TCPAddr); ok && hasQueue && address.IP.IsLoopback() {
		avoidPacing(queue)
	}
	defer context.AfterFunc(p.alive, func() { l.Close() })()
	defer context.AfterFunc(p.draining, func() {
		if !hasQueue || queue.SetDeadline(longAgo) != nil {
			l.Close()
		}
	})()
	warn := func(err error) { p.config.Logger.Warn("can't accept a connection", "error", err) }
	for interrupted := false; !interrupted || poll(queue, platform.Readable); {
		conn, err := netconn.Accept(l, warn)
		switch {
		case err == nil:
			if c := p.newClient(conn, door); c != nil {
				go serveClient(c, findTarget)
			}
		case errors.Is(err, net.ErrClosed):
			return nil
		case p.draining.Err() == nil:
			return err
		case interrupted || !hasQueue || queue.SetDeadline(time.Time{}) != nil:
			return nil
		default:
			interrupted = true
		}
	}
	return nil
}

// serveClient serves c and closes it, unless c becomes a tunnel. A tunnel moves to
// a new goroutine, so that it does not hold for hours the large stack that deciding needed.
func serveClient(c *client, findTarget func(*client) *connection) {
	var t *tunnel
	defer func() {
		if t == nil {
			c.close(recover())
		}
	}()
	if conn := findTarget(c); conn != nil {
		if t = conn.serve(); t != nil {
			go t.run()
		}
	}
}

// readTarget returns the connection that a client asks for with SOCKS, TLS or
// CONNECT. It returns nil if the client was refused, or sent only plain HTTP requests.
func (p *Proxy) readTarget(c *client) *connection {
	_ = c.SetReadDeadline(time.Now().Add(greetingTimeout))
	switch {
	case c.Wait() == nil && socks.Begins(c.Pending[0]):
		return p.socksTarget(c)
	case c.Protocol() == sniff.TLS:
		return p.tlsTarget(c)
	}
	h := &httpConn{client: c}
	p.server.serve(c, h)
	return h.requested
}

func (p *Proxy) socksTarget(c *client) *connection {
	request, err := socks.ReadRequest(c)
	e := audit.Event{Kind: audit.Connect, Door: c.door, Host: request.Host, Port: request.Port}
	if invalid, ok := errors.AsType[socks.RequestError](err); ok {
		p.refuseInvalid(e, invalid.Error())
	} else if errors.Is(err, os.ErrDeadlineExceeded) {
		p.refuseInvalid(audit.Event{Kind: audit.Connect, Door: c.door}, fmt.Sprintf("its SOCKS request was not complete after %v", greetingTimeout))
	}
	if err != nil {
		return nil
	}
	host, err := policy.ParseHost(request.Host)
	if err != nil || request.Port == 0 {
		_ = socks.Answer(c, p.refuseInvalid(e, "SOCKS needs a valid host and port").socksCode())
		return nil
	}
	return p.newConnection(c, policy.Target{Host: host, Port: request.Port}, socksReply)
}

// tlsTarget takes the target from the server name in a ClientHello.
func (p *Proxy) tlsTarget(c *client) *connection {
	name, _ := c.ServerName()
	host, err := policy.ParseHost(name)
	if err != nil {
		p.refuseInvalid(audit.Event{Kind: audit.Connect, Door: c.door, Host: name}, "TLS came without the name of a host")
		return nil
	}
	return &connection{client: c, target: policy.Target{Host: host, Port: httpsPort}}
}

// directTarget takes the target from the address that the client dialled.
func (p *Proxy) directTarget(c *client) *connection {
	dialled, err := netip.ParseAddrPort(c.LocalAddr().String())
	host, hostErr := policy.ParseHost(dialled.Addr().String())
	if err != nil || hostErr != nil {
		p.refuseInvalid(audit.Event{Kind: audit.Connect, Door: c.door, Host: c.LocalAddr().String()}, "it is not an address")
		c.reset()
		return nil
	}
	target := policy.Target{Host: host, Port: dialled.Port()}
	if host.IsLocalhost() {
		// The client may have meant localhost or 127.0.0.1, so use the name that the rule for this port uses.
		for _, t := range p.config.Policy().LocalTargets() {
			if t.Port == target.Port {
				target = t
			}
		}
	}
	return p.newConnection(c, target, noReply)
}

// newConnection replaces a fake IP in target with the host name that it was given out for.
func (p *Proxy) newConnection(c *client, target policy.Target, awaits connectReply) *connection {
	if p.config.Names != nil {
		if host, ok := p.config.Names.Lookup(target.Host.Addr()); ok {
			target.Host = host
		}
	}
	return &connection{client: c, target: target, awaits: awaits}
}

// serveHTTP is the handler for every HTTP request, whether it was sent to the proxy
// itself or inside an inspected connection.
func (p *Proxy) serveHTTP(w http.ResponseWriter, r *http.Request, h *httpConn) {
	if !p.work.begin() {
		panic(http.ErrAbortHandler)
	}
	defer p.work.end()
	defer p.recoverRequest(r, h)
	if refused := h.client.admission.beginRequest(r, h); refused != nil {
		refused.write(w, r)
		return
	}
	defer h.client.admission.endRequest(r, h)
	if h.client.retiring.Err() != nil && r.Header["Upgrade"] == nil {
		w.Header().Set("Connection", "close") // in HTTP/2, net/http turns this into GOAWAY
	}
	switch {
	case h.isConnect(r):
		p.connectHandler.ServeHTTP(connectWriter{w, h.client}, r)
	case p.config.API != nil && h.within == nil && r.Host == clientconn.APIHost:
		ctx, cancel := context.WithCancel(r.Context())
		defer cancel()
		defer context.AfterFunc(p.draining, cancel)()
		p.config.API.ServeHTTP(w, r.WithContext(ctx))
	default:
		// goproxy does not get these, because its forwarding makes a truncated body look complete.
		p.serveRequest(w, r, h)
	}
}

// newConnectHandler returns the goproxy server that handles CONNECT. It does not use
// goproxy's constructor, which reads the environment's proxy settings. It hijacks
// every connection, because goproxy would otherwise dial the target by itself.
func (p *Proxy) newConnectHandler(logger *log.Logger) http.Handler {
	server := &goproxy.ProxyHttpServer{Logger: logger}
	hijack := &goproxy.ConnectAction{
		Action: goproxy.ConnectHijack,
		Hijack: func(r *http.Request, _ net.Conn, _ *goproxy.ProxyCtx) { p.connectTarget(r, httpConnOf(r.Context())) },
	}
	server.OnRequest().HandleConnectFunc(func(host string, _ *goproxy.ProxyCtx) (*goproxy.ConnectAction, string) {
		return hijack, host
	})
	return server
}

// connectTarget leaves the target of a CONNECT in h, for readTarget to return.
func (p *Proxy) connectTarget(r *http.Request, h *httpConn) {
	target, err := policy.ParseTarget(r.RequestURI, 0)
	if err != nil {
		e := audit.Event{Kind: audit.Connect, Door: h.client.door, Host: r.URL.Host}
		p.refuseInvalid(e, "CONNECT needs a valid host and port").writeRaw(h.client, true)
		return
	}
	h.requested = p.newConnection(h.client, target, httpReply)
}

// A connectWriter keeps the bytes that arrived together with a CONNECT's header, which goproxy would drop.
type connectWriter struct {
	http.ResponseWriter
	client *client
}

func (w connectWriter) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, rw, err := http.NewResponseController(w.ResponseWriter).Hijack()
	if err == nil {
		w.client.Pending = slices.Concat(buffered(rw.Reader), w.client.Pending)
	}
	return conn, rw, err
}
