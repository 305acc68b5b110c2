package proxy

import (
	"context"
	"net"
	"sync/atomic"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/network/netconn"
	"github.com/postern/postern/internal/util/peer"
	"github.com/postern/postern/proxy/internal/sniff"
)

// A client is a network connection that the proxy has accepted.
type client struct {
	sniff.Conn
	proxy     *Proxy
	door      audit.Door
	name      string // of the policy's client block, if a gateway has identified one
	admission admission
	// retiring ends when the client should be closed as soon as it has no request under way.
	retiring context.Context

	program      atomic.Pointer[string] // caches recordedProgram
	shed         atomic.Bool            // the proxy has reset it to free memory
	allowed      *connection            // nil unless the policy has allowed it a connection
	stopWatching func() bool            // cancels the closing that the proxy's end would cause
}

// newClient returns a client that must be closed with close. If the proxy has no
// room for another, it refuses conn and returns nil.
func (p *Proxy) newClient(conn net.Conn, door audit.Door) *client {
	c := &client{Conn: sniff.Conn{Conn: conn}, proxy: p, door: door, admission: &p.quotas, retiring: context.Background()}
	if !c.adoptFromGateway() && !p.admitClient(c) {
		return nil
	}
	p.work.begin()
	p.sheddable.add(c)
	c.stopWatching = context.AfterFunc(p.alive, func() { c.Close() })
	return c
}

// close releases all that the client holds. panicked is what the caller got from recover.
func (c *client) close(panicked any) {
	if c.allowed != nil {
		c.allowed.watch.stop()
		c.allowed.cancel()
	}
	c.stopWatching()
	if panicked != nil {
		c.proxy.logPanic(panicked, audit.Event{Kind: audit.Connect})
		c.reset()
	}
	c.proxy.sheddable.remove(c)
	c.Close()
	c.admission.release()
	c.proxy.work.end()
}

// raw returns the connection without the buffer that holds its first bytes.
func (c *client) raw() net.Conn { return c.Conn.Conn }

// reset closes the connection so that the client sees an error and not a clean end.
func (c *client) reset() { netconn.Reset(c.raw()) }

// findProgram names the client's process for a refusal or a question.
func (c *client) findProgram() string {
	if c.proxy.config.Program == nil {
		return ""
	}
	return c.proxy.config.Program(c.RemoteAddr())
}

// recordedProgram names the client's process if the policy records programs. It
// searches once for each client, however many requests that sends.
func (c *client) recordedProgram() string {
	config := &c.proxy.config
	if config.Program == nil || !config.Policy().Recording().Exec {
		return ""
	}
	if name := c.program.Load(); name != nil {
		return *name
	}
	name := config.Program(peer.Of(c.raw()))
	c.program.Store(&name)
	return name
}
