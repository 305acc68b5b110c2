package proxy

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"syscall"
	"time"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/network/connlimit"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/proxy/internal/sniff"
	"github.com/postern/postern/proxy/internal/socks"
)

// Serve takes HTTP proxy requests, CONNECT and SOCKS5 on l, until l or the proxy
// is closed. It also takes clients that talk to l as if it were the origin, as
// curl --unix-socket does. It asks for no authentication: l must be private.
func (p *Proxy) Serve(l net.Listener) error {
	usual := audit.ProxyDoor
	if l.Addr().Network() == "unix" {
		usual = audit.SocketDoor
	}
	return p.accept(l, usual, func(client *sniff.Conn) sequel {
		door := usual
		if client.Guest != nil {
			door = client.Guest.Door
		}
		_ = client.SetReadDeadline(time.Now().Add(greetingTimeout))
		if client.Wait() == nil && socks.Begins(client.Pending[0]) {
			return p.serveSOCKS(&call{door: door, client: client, awaits: socksAnswer})
		}
		if client.Protocol() != sniff.TLS {
			s := &session{door: door, client: client}
			if p.serveSession(client, s); s.connect == nil {
				return nil
			}
			return p.connect(s.connect)
		}
		name, _ := client.ServerName()
		host, err := policy.ParseHost(name)
		if err != nil {
			p.refuseInvalid(audit.Event{Kind: audit.Connect, Door: door, Host: name}, "TLS came without the name of a host")
			return nil
		}
		return p.connect(&call{door: door, client: client, target: policy.Target{Host: host, Port: 443}})
	})
}

// ServeDirect takes connections whose local address says where they were
// going: a stand-in, a loopback port, or an address that the client chose.
func (p *Proxy) ServeDirect(l net.Listener) error {
	return p.accept(l, audit.DirectDoor, func(client *sniff.Conn) sequel {
		at, err := netip.ParseAddrPort(client.LocalAddr().String())
		host, hostErr := policy.ParseHost(at.Addr().String())
		if err != nil || hostErr != nil {
			p.refuseInvalid(audit.Event{Kind: audit.Connect, Door: audit.DirectDoor, Host: client.LocalAddr().String()}, "it is not an address")
			reset(client.Conn)
			return nil
		}
		target := policy.Target{Host: host, Port: at.Port()}
		if host.IsLocalhost() {
			// The client may have said localhost or 127.0.0.1; the rule says which it is.
			for _, t := range p.config.Policy().LocalTargets() {
				if t.Port == target.Port {
					target = t
				}
			}
		}
		return p.connect(&call{door: audit.DirectDoor, client: client, target: p.named(target)})
	})
}

// named puts a name back in the place of its stand-in address.
func (p *Proxy) named(t policy.Target) policy.Target {
	if p.config.Names != nil {
		if host, ok := p.config.Names.Lookup(t.Host.Addr()); ok {
			t.Host = host
		}
	}
	return t
}

type deadlineListener interface {
	net.Listener
	syscall.Conn
	SetDeadline(time.Time) error
}

func (p *Proxy) accept(l net.Listener, door audit.Door, handle func(*sniff.Conn) sequel) error {
	defer l.Close()
	if !p.work.begin() {
		return nil
	}
	defer p.work.end()
	// A client may have connected, written and exited just before Close. So
	// Close only interrupts Accept, and the queue is emptied first.
	queue, hasQueue := l.(deadlineListener)
	defer context.AfterFunc(p.alive, func() { l.Close() })()
	defer context.AfterFunc(p.draining, func() {
		if !hasQueue || queue.SetDeadline(time.Unix(1, 0)) != nil {
			l.Close()
		}
	})()
	interrupted := false
	for !interrupted || poll(queue, readable) {
		conn, err := l.Accept()
		switch {
		case err == nil:
			if problem := p.admit(conn); problem != "" {
				p.turnAway(conn, door, problem)
				continue
			}
			p.work.begin()
			go p.handle(conn, handle)
		case errors.Is(err, net.ErrClosed):
			return nil
		case p.draining.Err() != nil:
			if interrupted || !hasQueue || queue.SetDeadline(time.Time{}) != nil {
				return nil
			}
			interrupted = true
		case connlimit.Lacking(err):
			p.config.Logger.Warn("can't accept a connection", "error", err)
			time.Sleep(50 * time.Millisecond)
		default:
			return err
		}
	}
	return nil
}

// A sequel is what is left to do for a connection, or nil. It gets a new
// goroutine, so that a tunnel does not keep for hours the deep stack that it began with.
type sequel func() sequel

// handle owns a connection. Whatever happens to it ends only that one.
func (p *Proxy) handle(conn net.Conn, serve func(*sniff.Conn) sequel) {
	stop := context.AfterFunc(p.alive, func() { conn.Close() })
	client := received(conn)
	p.load.arrive(client)
	p.proceed(func() sequel { return serve(client) }, func(panicked any) {
		if stop(); panicked != nil {
			p.rescued(panicked, audit.Event{Kind: audit.Connect})
			reset(client.Conn)
		}
		if p.load.settle(client); client.Guest == nil {
			p.load.connections.Give()
		}
		conn.Close()
		p.work.end()
	})
}

func (p *Proxy) proceed(step sequel, end func(panicked any)) {
	var next sequel
	defer func() {
		if v := recover(); next == nil {
			end(v)
		} else {
			go p.proceed(next, end)
		}
	}()
	next = step()
}

// then returns the sequel that does s and at last calls end, even after a panic.
func (s sequel) then(end func()) sequel {
	return func() (next sequel) {
		defer func() {
			if next == nil {
				end()
			} else {
				next = next.then(end)
			}
		}()
		return s()
	}
}
