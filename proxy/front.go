package proxy

import (
	"bufio"
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"slices"

	"github.com/elazarl/goproxy"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/network/clientconn"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/proxy/internal/sniff"
)

// newFront returns the dispatcher for CONNECT. It is built by hand, since
// goproxy's constructor reads the environment's proxy. Its one handler takes
// every connection over, since with none goproxy would dial by itself.
func (p *Proxy) newFront() *goproxy.ProxyHttpServer {
	front := &goproxy.ProxyHttpServer{Logger: p.config.Logger.StandardLogger(debugLevel)}
	takeOver := &goproxy.ConnectAction{
		Action: goproxy.ConnectHijack,
		Hijack: func(r *http.Request, _ net.Conn, _ *goproxy.ProxyCtx) { p.serveConnect(r) },
	}
	front.OnRequest().HandleConnectFunc(func(host string, _ *goproxy.ProxyCtx) (*goproxy.ConnectAction, string) {
		return takeOver, host
	})
	return front
}

// serveSession serves HTTP on conn until that ends.
func (p *Proxy) serveSession(conn net.Conn, s *session) {
	plainHTTP2 := conn == s.client && s.client.Begins() == sniff.HTTP2
	p.sessions.serve(conn, s)
	// net/http answers a request that it can't parse by itself, and hangs up.
	switch secure, _ := conn.(*tls.Conn); {
	case !s.unread.Load() && !s.failedWhileIdle() || s.client.Shed.Load() || plainHTTP2 || secure != nil && secure.ConnectionState().NegotiatedProtocol == "h2":
	case s.call != nil:
		s.call.refuse(audit.InvalidInput, s.whyUnread())
	default:
		p.refuseInvalid(audit.Event{Kind: audit.HTTP, Door: s.door}, s.whyUnread())
	}
}

// failedWhileIdle finds a bad request that came in one piece after a good one, for which net/http reports no change of state.
func (s *session) failedWhileIdle() bool {
	const shortestComplaint = 100 // and longer than the alert that closes TLS
	at := s.sentAt.Load()
	return at != 0 && (s.client.Stalled.Load() || s.client.Sent.Load()-at >= shortestComplaint)
}

func (s *session) whyUnread() string {
	switch {
	case s.client.Received.Load()-s.receivedAt.Load() >= maxHeaderSize:
		return fmt.Sprintf("its header is over %d KiB", maxHeaderSize>>10)
	case s.client.Stalled.Load():
		return fmt.Sprintf("its header was not complete after %v", greetingTimeout)
	}
	return "it is not valid HTTP (a stray % in the path is one cause)"
}

// serveHTTP gets every request, by whichever door and inside whichever connection.
func (p *Proxy) serveHTTP(w http.ResponseWriter, r *http.Request, s *session) {
	if !p.work.begin() {
		panic(http.ErrAbortHandler)
	}
	defer p.work.end()
	defer p.guardRequest(r, s)
	if s.client.Guest != nil {
		end, admitted := p.admitRequest(w, r, s)
		if !admitted {
			return
		}
		defer end()
	}
	if r.Method == http.MethodConnect && s.call == nil && r.ProtoMajor == 1 {
		p.front.ServeHTTP(earlyBytesKeeper{w, s}, r)
		return
	}
	if s.client.Guest == nil {
		if !p.admitOwnRequest(w, r, s) {
			return
		}
		defer p.load.requests.Give()
	}
	if p.config.Desk != nil && s.call == nil && r.Host == clientconn.APIHost {
		ctx, cancel := context.WithCancel(r.Context())
		defer cancel()
		defer context.AfterFunc(p.draining, cancel)()
		p.config.Desk.ServeHTTP(w, r.WithContext(ctx))
		return
	}
	// goproxy's own forwarding would make a cut-off body look complete.
	p.serveRequest(w, r, s)
}

func (p *Proxy) serveConnect(r *http.Request) {
	s := sessionOf(r)
	c := &call{door: s.door, client: s.client, awaits: httpAnswer}
	target, err := policy.ParseTarget(r.RequestURI, 0)
	if err != nil {
		c.fail(p.refuseInvalid(audit.Event{Kind: audit.Connect, Door: s.door, Host: r.URL.Host}, "CONNECT needs a valid host and port"))
		return
	}
	c.target, s.connect = p.named(target), c
}

// An earlyBytesKeeper saves what came in with the CONNECT header, which goproxy drops.
type earlyBytesKeeper struct {
	http.ResponseWriter
	session *session
}

func (k earlyBytesKeeper) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, rw, err := http.NewResponseController(k.ResponseWriter).Hijack()
	if err == nil {
		k.session.client.Pending = slices.Concat(buffered(rw.Reader), k.session.client.Pending)
	}
	return conn, rw, err
}

// buffered returns a copy of what r has read ahead.
func buffered(r *bufio.Reader) []byte {
	b, _ := r.Peek(r.Buffered())
	return slices.Clone(b)
}
