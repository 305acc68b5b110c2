package proxy

import (
	"context"
	"crypto/tls"
	"fmt"
	"log"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/network/clientconn"
	"github.com/postern/postern/proxy/internal/sniff"
)

const (
	// maxFrameSize is HTTP/2's default. net/http would accept 1 MiB, and keep a buffer of that size for the connection.
	maxFrameSize = 16 << 10
	// goAwayPause is the time that net/http gets to send GOAWAY.
	goAwayPause = 100 * time.Millisecond
)

// An httpConn is a client's connection while net/http serves it.
type httpConn struct {
	client *client
	// within is the allowed connection that fixes the target of every request. It is
	// nil for requests that are sent to the proxy itself, each of which names its own.
	within *connection
	// requested is what a CONNECT has asked for. It may be read once serve has returned.
	requested *connection

	cancel context.CancelFunc // cancels its requests; guarded by the server's mutex
	done   chan struct{}

	used     atomic.Bool // a request has reached the handler
	unparsed atomic.Bool // bytes have arrived, and no request has reached the handler since
	active   atomic.Bool // a request is under way
	hijacked atomic.Bool
	changes  atomic.Uint64 // counts the changes of http.ConnState
	// The client's byte counts when its latest request ended. sentAt is 0 during a request and before the first.
	receivedAt, sentAt atomic.Int64
}

type httpConnKey struct{}

// httpConnOf returns the connection of the request that ctx derives from.
func httpConnOf(ctx context.Context) *httpConn { return ctx.Value(httpConnKey{}).(*httpConn) }

// isConnect reports whether r is a CONNECT that the proxy accepts as such.
func (h *httpConn) isConnect(r *http.Request) bool {
	return r.Method == http.MethodConnect && h.within == nil && r.ProtoMajor == 1
}

// newEvent describes a request that has not been parsed, with the host as the client wrote it.
func (h *httpConn) newEvent(r *http.Request) audit.Event {
	e := audit.Event{Kind: audit.HTTP, Door: h.client.door, Host: r.Host, Method: r.Method, Path: rawPath(r)}
	if h.within != nil {
		e.Conn = h.within.entry.event.Seq
	}
	return e
}

// earlyEvent describes a request that is refused before the policy has seen it.
func (h *httpConn) earlyEvent(r *http.Request) audit.Event {
	e := h.newEvent(r)
	if q, err := parseRequest(r, h); err == nil {
		e.Host, e.Port = q.Target.Host.String(), q.Target.Port
	}
	return e
}

// An httpServer runs net/http on connections that were accepted elsewhere.
type httpServer struct {
	alive    context.Context
	handle   func(http.ResponseWriter, *http.Request, *httpConn)
	errorLog *log.Logger

	http     *http.Server // for HTTP/1
	start    sync.Once
	listener *clientconn.Listener

	mu    sync.Mutex
	conns map[net.Conn]*httpConn
}

func newHTTPServer(alive context.Context, handle func(http.ResponseWriter, *http.Request, *httpConn), errorLog *log.Logger) *httpServer {
	s := &httpServer{alive: alive, handle: handle, errorLog: errorLog, listener: clientconn.NewListener(alive), conns: map[net.Conn]*httpConn{}}
	s.http = s.newServer()
	return s
}

func (s *httpServer) newServer() *http.Server {
	protocols := new(http.Protocols)
	protocols.SetHTTP1(true)
	protocols.SetHTTP2(true)
	protocols.SetUnencryptedHTTP2(true)
	return &http.Server{
		Protocols:                    protocols,
		ReadHeaderTimeout:            greetingTimeout,
		MaxHeaderBytes:               maxHeaderSize,
		HTTP2:                        &http.HTTP2Config{MaxConcurrentStreams: maxStreams, MaxReadFrameSize: maxFrameSize},
		DisableGeneralOptionsHandler: true,
		ErrorLog:                     s.errorLog,
		BaseContext:                  func(net.Listener) context.Context { return s.alive },
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			s.mu.Lock()
			defer s.mu.Unlock()
			h := s.conns[conn]
			ctx, h.cancel = context.WithCancel(ctx)
			return context.WithValue(ctx, httpConnKey{}, h)
		},
		ConnState: s.track,
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.ProtoMajor == 2 {
				growStack(0) // each stream has a goroutine of its own
			}
			h := httpConnOf(r.Context())
			h.unparsed.Store(false)
			h.used.Store(true)
			h.sentAt.Store(0)
			defer func() {
				if h.hijacked.Load() {
					close(h.done)
				}
			}()
			s.handle(w, r, h)
		}),
	}
}

// offer hands conn to net/http, and reports false if the proxy has ended.
func (s *httpServer) offer(conn net.Conn, isHTTP2 bool) bool {
	if !isHTTP2 {
		s.start.Do(func() { go func() { _ = s.http.Serve(s.listener) }() })
		return s.listener.Offer(conn)
	}
	// After an error that is fatal to the connection, net/http sends GOAWAY and then leaves the client waiting for a
	// second. It does not say whose error it was, so each connection has a server of its own.
	server := s.newServer()
	server.HTTP2.CountError = func(kind string) {
		if half, ok := conn.(halfCloser); ok && strings.HasPrefix(kind, "conn_") {
			time.AfterFunc(goAwayPause, func() { _ = half.CloseWrite() })
		}
	}
	ctx, closeListener := context.WithCancel(s.alive)
	defer closeListener()
	listener := clientconn.NewListener(ctx)
	go func() { _ = server.Serve(listener) }()
	return listener.Offer(conn)
}

// serve serves conn, which is h.client or the TLS on top of it. It returns when
// net/http, or the handler that has hijacked conn, is done with it.
func (s *httpServer) serve(conn net.Conn, h *httpConn) {
	// For HTTP/2, net/http's states say nothing about single requests.
	isHTTP2 := conn == h.client && h.client.ProtocolSoFar() == sniff.HTTP2
	if secure, ok := conn.(*tls.Conn); ok {
		isHTTP2 = secure.ConnectionState().NegotiatedProtocol == "h2"
	}
	_ = conn.SetDeadline(time.Time{})
	h.client.TimedOut.Store(false)
	h.done = make(chan struct{})
	s.mu.Lock()
	s.conns[conn] = h
	s.mu.Unlock()
	defer context.AfterFunc(h.client.retiring, h.closeIfIdle)()
	if !s.offer(conn, isHTTP2) {
		return
	}
	<-h.done
	h.cancel()
	if !isHTTP2 && !h.client.shed.Load() {
		h.logUnparsed()
	}
}

func (s *httpServer) track(conn net.Conn, state http.ConnState) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch h := s.conns[conn]; {
	case h == nil:
	case state == http.StateHijacked:
		delete(s.conns, conn)
		h.hijacked.Store(true)
	case state == http.StateClosed:
		delete(s.conns, conn)
		close(h.done)
	default:
		if state == http.StateIdle {
			h.receivedAt.Store(h.client.Received.Load())
			h.sentAt.Store(h.client.Sent.Load())
			h.client.TimedOut.Store(false)
		}
		h.unparsed.Store(state == http.StateActive)
		h.active.Store(state == http.StateActive)
		if h.changes.Add(1); h.client.retiring.Err() != nil {
			h.closeIfIdle()
		}
	}
}

// closeIfIdle closes a retiring client if it is idle now and stays so for a grace period.
func (h *httpConn) closeIfIdle() {
	grace := time.Second // the end of a reply may still be in a buffer
	if !h.used.Load() {
		grace = 10 * time.Second // its first request is still to come
	}
	if seen := h.changes.Load(); !h.active.Load() {
		time.AfterFunc(grace, func() {
			if h.changes.Load() == seen && !h.hijacked.Load() {
				h.client.Close()
			}
		})
	}
}

// logUnparsed logs a refusal if the connection ended in a request that net/http could
// not parse. net/http answers such a request and hangs up without calling the handler.
func (h *httpConn) logUnparsed() {
	// If a bad request arrives together with a good one, net/http reports no change of
	// state. Then the only sign is a timeout, or an error page that was sent while idle.
	const shortestErrorPage = 100 // the alert that closes TLS is shorter
	c, sentAt := h.client, h.sentAt.Load()
	failedWhileIdle := sentAt != 0 && (c.TimedOut.Load() || c.Sent.Load()-sentAt >= shortestErrorPage)
	if !h.unparsed.Load() && !failedWhileIdle {
		return
	}
	message := "it is not valid HTTP (a stray % in the path is one cause)"
	if c.Received.Load()-h.receivedAt.Load() >= maxHeaderSize {
		message = fmt.Sprintf("its header is over %d KiB", maxHeaderSize>>10)
	} else if c.TimedOut.Load() {
		message = fmt.Sprintf("its header was not complete after %v", greetingTimeout)
	}
	if h.within != nil {
		h.within.entry.overturn(denied(h.within.entry.event, audit.InvalidInput, message))
	} else {
		c.proxy.refuseInvalid(audit.Event{Kind: audit.HTTP, Door: c.door}, message)
	}
}

// cancelShed cancels the requests of the clients that were shed. A request that is
// waiting for its server would not notice that its client is closed.
func (s *httpServer) cancelShed() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, h := range s.conns {
		if h.cancel != nil && h.client.shed.Load() {
			h.cancel()
		}
	}
}
