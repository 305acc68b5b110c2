// Package clientconn is what a gateway tells a proxy about a connection that it has let in.
package clientconn

import (
	"context"
	"net"
	"net/http"
	"time"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/explain"
	"github.com/postern/postern/policy"
)

// APIHost is the host name at which a client reaches postern itself. No real host can have it.
const APIHost = "postern.invalid"

// Challenge is the Proxy-Authenticate of a gateway. Every client knows Basic.
const Challenge = `Basic realm="postern", charset="UTF-8"`

// A Conn is what a gateway's listener gives to a client's proxy.
type Conn struct {
	net.Conn
	Host
	Client string
	Door   audit.Door
	// Pending has been read from Conn already.
	Pending []byte
	// Retiring ends when the connection should close as soon as it is idle.
	Retiring context.Context
}

// A Host is the gateway's side of one connection.
type Host interface {
	// Confirm says why a request is not from the connection's client, if it
	// isn't. header is nil for one inside a CONNECT, which has no proof of its own.
	Confirm(ctx context.Context, header http.Header) error
	// Count counts a request or tunnel against the client's rate, or else says how long until there is room.
	Count() (wait time.Duration, err error)
	// OpenStream counts an HTTP/2 request, which may need an upstream connection of its own, until end.
	OpenStream() (end func(), err error)
	// IsGateway reports whether the gateway's own certificate names h.
	IsGateway(h policy.Host) bool
	// Leave is called when the proxy is done with the connection.
	Leave()
}

// Close ends the connection, and the visit.
func (c *Conn) Close() error {
	defer c.Leave()
	return c.Conn.Close()
}

// Fix is report.Fix for whoever sent the request. A gateway's client can't change the gateway's rules.
func Fix(e *audit.Event) string {
	switch {
	case e.Reason == audit.Unidentified:
		return ""
	case e.Client == "", e.Reason == audit.ForeignKey, e.Reason == audit.Ambiguous:
		return explain.Fix(e)
	}
	return "to change that, ask whoever runs the gateway; it knows you as " + e.Client
}
