// Package clientconn has what the proxy and the gateway share about a client's
// connection: the way in which the gateway hands one over, and the error replies
// that postern itself writes to one.
package clientconn

import (
	"context"
	"net"
	"net/http"
	"time"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/policy"
)

// APIHost is the host name at which a client reaches postern itself. No real host can have it.
const APIHost = "postern.invalid"

// A Conn is a connection whose client a gateway has identified. The gateway passes it
// to that client's proxy through a Listener.
type Conn struct {
	net.Conn
	Gateway Gateway
	Client  string // the name of the policy's client block
	Door    audit.Door
	// Pending is what the gateway has already read from Conn.
	Pending []byte
	// Retiring ends when the connection should be closed as soon as it is idle.
	Retiring context.Context
}

// A Gateway is what the proxy may ask of the gateway about one connection. It is an
// interface because the gateway imports the proxy.
type Gateway interface {
	// Authenticate returns an error if a request is not, or is no longer, from the connection's
	// client. header is nil for a request inside a CONNECT, which has no Proxy-Authorization.
	Authenticate(ctx context.Context, header http.Header) error
	// CountRequest counts a request or a tunnel against the client's rate limit. If that
	// is used up, it returns an error and how long it is until there is room.
	CountRequest() (wait time.Duration, err error)
	// BeginStream counts an HTTP/2 request, which may need an upstream connection of its
	// own, against the client's share of file descriptors. If it succeeds, EndStream must follow.
	BeginStream() error
	EndStream()
	// IsOwnName reports whether the gateway's own certificate names h.
	IsOwnName(h policy.Host) bool
	// Release must be called once, after the connection has been closed.
	Release()
}

// A Listener is a net.Listener for connections that were accepted elsewhere.
type Listener struct {
	conns  chan net.Conn
	closed <-chan struct{}
}

// NewListener returns a Listener that is open until ctx ends.
func NewListener(ctx context.Context) *Listener { return &Listener{make(chan net.Conn), ctx.Done()} }

// Offer waits until Accept takes conn. It reports false if the listener is closed first.
func (l *Listener) Offer(conn net.Conn) bool {
	select {
	case l.conns <- conn:
		return true
	case <-l.closed:
		return false
	}
}

// Accept returns the next connection that is offered.
func (l *Listener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

// Close does nothing. Only the end of NewListener's context closes the listener.
func (*Listener) Close() error { return nil }

// Addr returns a made-up address.
func (*Listener) Addr() net.Addr { return &net.UnixAddr{Name: "postern"} }
