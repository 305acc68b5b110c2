package proxy

import (
	"context"
	"errors"
	"net"
	"os"
	"sync/atomic"
	"time"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/network/netconn"
	"github.com/postern/postern/proxy/internal/sniff"
	"github.com/postern/postern/proxy/internal/splice"
)

const (
	// sniffPause is how long the proxy holds back first bytes that could still turn
	// out to be HTTP, on a port that may carry any protocol.
	sniffPause = 500 * time.Millisecond
	// halfClosedCheck is how often a client that has stopped sending is checked for having gone.
	halfClosedCheck = 5 * time.Second
)

// A screening says what a tunnel's first bytes may be.
type screening int

const (
	unchecked   screening = iota
	tlsOnly               // only TLS that names the target
	anyProtocol           // anything, but TLS and HTTP must not name another host
)

// A tunnel copies bytes both ways between the raw connections, which lets the kernel splice them.
type tunnel struct {
	*connection
	upstream  net.Conn
	stopReset func() bool // cancels the reset of upstream that the connection's end would cause
	pump      netconn.Pump

	up             *splice.Copier // from the client
	downDone       chan struct{}  // closed when the copy to the client has ended
	paused         atomic.Bool    // that copy is being interrupted on purpose
	sent, received int64
}

// openTunnel dials the target and checks the client's first bytes. It returns nil if
// the connection is over, because it failed, was refused or was served as HTTP.
func (c *connection) openTunnel(s screening) *tunnel {
	conn, err := c.dialTunnel()
	if err != nil {
		c.fail(c.entry.failed(err))
		return nil
	}
	t := &tunnel{connection: c, upstream: conn, stopReset: context.AfterFunc(c.ctx, func() { netconn.Reset(conn) })}
	if !c.confirm() {
		t.end()
		return nil
	}
	t.startDown() // the server may be the one to speak first
	switch t.screen(s) {
	case serveAsHTTP:
		// The Host header of every request must be checked. The first request can use the connection that is already open.
		t.stopReset()
		c.inspected.Store(true)
		c.spare = make(chan net.Conn, 1)
		c.spare <- conn
		defer c.closeSpare()
		c.client.proxy.server.serve(c.client, &httpConn{client: c.client, within: c})
		return nil
	case refuseTunnel:
		t.stopReset()
		conn.Close()
		<-t.downDone
		return nil
	case copyBytes:
	}
	if len(c.client.Pending) > 0 {
		n, _ := conn.Write(c.client.Pending) // if this fails, so does the copy
		t.sent, c.client.Pending = int64(n), nil
	}
	c.client.proxy.sheddable.remove(c.client)
	t.up = splice.New(conn, c.client.raw())
	return t
}

// run copies from the client, waits for the other direction to end, and closes the client.
// An idle tunnel waits in here on the smallest stack that Go has, so keep its frame small.
func (t *tunnel) run() {
	defer func() { t.client.close(recover()) }()
	t.sent += t.copy(t.up, t.upstream, t.client.raw())
	t.awaitDown()
	t.end()
}

func (t *tunnel) end() {
	t.pump.Close(t.upstream, t.client.raw())
	t.entry.finish(audit.Event{Address: t.upstream.RemoteAddr().String(), Sent: t.sent, Received: t.received})
	t.stopReset()
}

// A screenResult is what to do with a tunnel, given its first bytes.
type screenResult int

const (
	copyBytes screenResult = iota
	serveAsHTTP
	refuseTunnel
)

// screen waits for the client's first bytes, however long that takes, and checks them.
func (t *tunnel) screen(s screening) screenResult {
	defer func() { _ = t.client.SetReadDeadline(time.Time{}) }()
	if s == unchecked || t.client.Wait() != nil {
		return copyBytes // if the client has finished or gone, the copy finds that out again
	}
	_ = t.client.SetReadDeadline(time.Now().Add(sniffPause))
	protocol := t.client.Protocol()
	if protocol == sniff.Incomplete || protocol == sniff.Unclear && s == tlsOnly {
		_ = t.client.SetReadDeadline(time.Now().Add(greetingTimeout))
		protocol = t.client.Protocol()
	}
	switch {
	case protocol == sniff.TLS:
		if !t.checkServerName(s == tlsOnly) {
			return refuseTunnel
		}
	case s == tlsOnly:
		t.deny(audit.Protocol, "port 443 carries only TLS")
		return refuseTunnel
	case protocol == sniff.Incomplete:
		t.deny(audit.Protocol, "it began as HTTP or TLS and never said which host it is for")
		return refuseTunnel
	case protocol == sniff.HTTP:
		if t.pauseDown(); t.received == 0 {
			return serveAsHTTP
		}
		t.startDown() // the server spoke first, so the protocol is not HTTP after all
	}
	return copyBytes
}

// startDown starts the copy from upstream to the client.
func (t *tunnel) startDown() {
	t.downDone = make(chan struct{})
	down := splice.New(t.client.raw(), t.upstream)
	go func() {
		defer close(t.downDone)
		defer t.recoverCopy()
		t.received += t.copy(down, t.client.raw(), t.upstream)
	}()
}

// pauseDown stops the copy from upstream without losing a byte.
func (t *tunnel) pauseDown() {
	t.paused.Store(true)
	_ = t.upstream.SetReadDeadline(longAgo)
	<-t.downDone
	_ = t.upstream.SetReadDeadline(time.Time{})
	t.paused.Store(false)
}

// awaitDown waits for the server to finish after the client has stopped sending. Nothing
// reads from the client any more, so only polling can show that it has gone altogether.
func (t *tunnel) awaitDown() {
	// All of the client's data has gone out, so Close need not wait for this tunnel.
	defer context.AfterFunc(t.client.proxy.draining, func() { t.upstream.Close() })()
	for {
		select {
		case <-t.downDone:
			return
		case <-time.After(halfClosedCheck):
			if hungUp(t.client.raw()) {
				t.upstream.Close()
			}
		}
	}
}

// copy copies until src ends, passes that end on to dst, and returns the number of bytes.
func (t *tunnel) copy(copier *splice.Copier, dst, src net.Conn) int64 {
	n, err := copier.Copy()
	if !t.paused.Load() || !errors.Is(err, os.ErrDeadlineExceeded) {
		t.pump.Done(dst, src, err)
	}
	return n
}
