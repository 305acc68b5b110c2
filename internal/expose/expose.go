// Package expose publishes a sandbox's servers on the host's loopback.
package expose

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/headroom"
	"github.com/postern/postern/internal/peer"
	"github.com/postern/postern/internal/platform"
	"github.com/postern/postern/internal/rescue"
)

const (
	// flushPause is how long a server's last words may take to reach a client once the run is over.
	flushPause = time.Second
	// maxConnections is for all ports together.
	maxConnections = 4096
)

// A Port is a port inside, and the host's port that leads to it.
type Port struct{ Host, Inside uint16 }

// ParsePort reads PORT or HOST_PORT:PORT.
func ParsePort(text string) (Port, error) {
	first, second, both := strings.Cut(strings.TrimSpace(text), ":")
	if !both {
		second = first
	}
	host, hostErr := strconv.ParseUint(first, 10, 16)
	inside, err := strconv.ParseUint(second, 10, 16)
	if hostErr != nil || err != nil || host == 0 || inside == 0 {
		return Port{}, fmt.Errorf("--expose takes PORT or HOST_PORT:PORT, from 1 to 65535, and not %q; it always listens on the loopback", text)
	}
	return Port{uint16(host), uint16(inside)}, nil
}

// A Server holds the host's ports.
type Server struct {
	users     peer.Users
	listeners map[net.Listener]uint16 // to the port inside
	running   context.Context
	stop      context.CancelFunc
	work      sync.WaitGroup
	open      headroom.Quota
}

// Listen takes the host's ports, so that one that is in use stops a run before it starts.
func Listen(ports []Port, users peer.Users) (*Server, error) {
	s := &Server{users: users, listeners: map[net.Listener]uint16{}}
	s.running, s.stop = context.WithCancel(context.Background())
	for _, p := range ports {
		for _, addr := range []string{"127.0.0.1", "::1"} {
			l, err := net.Listen("tcp", net.JoinHostPort(addr, strconv.Itoa(int(p.Host))))
			errno, _ := errors.AsType[syscall.Errno](err)
			switch {
			case err == nil:
				s.listeners[l] = p.Inside
			case addr != "::1" || errno == platform.EADDRINUSE: // any other failure there is a lack of IPv6
				s.Close()
				return nil, fmt.Errorf("can't listen on the host's port %d: %w; choose another with --expose HOST_PORT:%d", p.Host, errno, p.Inside)
			}
		}
	}
	return s, nil
}

// Serve carries connections until Close. Each is recorded before it is made.
func (s *Server) Serve(dial func(port uint16) (net.Conn, error), record func(audit.Event) (uint64, error)) {
	for l, port := range s.listeners {
		s.work.Go(func() {
			for s.running.Err() == nil {
				client, err := l.Accept()
				if err != nil {
					s.pause()
					continue
				}
				s.work.Go(func() { s.carry(client, port, dial, record) })
			}
		})
	}
}

// pause waits out a lack of descriptors.
func (s *Server) pause() {
	select {
	case <-s.running.Done():
	case <-time.After(50 * time.Millisecond):
	}
}

func (s *Server) carry(client net.Conn, port uint16, dial func(uint16) (net.Conn, error), record func(audit.Event) (uint64, error)) {
	defer client.Close()
	started := time.Now()
	e := audit.Event{
		Kind: audit.Connect, Door: audit.ExposeDoor, Decision: audit.Allow, Host: "localhost", Port: port,
		Reason: audit.Local, Message: "from the host, to a server inside",
	}
	defer rescue.Guard(record, e)
	switch err := s.users.Check(client); {
	case !headroom.AllowsConn(client):
		e.Decision, e.Reason, e.Message = audit.Deny, audit.TooMany, headroom.Advice
	case err != nil:
		e.Decision, e.Reason, e.Message = audit.Deny, audit.WrongUser, err.Error()
		if stranger, ok := errors.AsType[peer.StrangerError](err); ok {
			e.Message += fmt.Sprintf("; to serve that user, run with --expose-to %d", stranger.UID)
		}
	case !s.open.Take(maxConnections):
		e.Decision, e.Reason = audit.Deny, audit.TooMany
		e.Message = fmt.Sprintf("the exposed ports have %d connections open, which is the most; close some", maxConnections)
	default:
		defer s.open.Give()
	}
	seq, err := record(e)
	if err != nil || e.Blocked() {
		reset(client)
		return
	}
	result := audit.Event{Kind: audit.Result, Of: seq, Host: "localhost", Port: port}
	if server, err := dial(port); err != nil {
		result.Reason, result.Message = audit.Unreachable, "no server inside takes connections on that port"
		reset(client)
	} else if !headroom.AllowsConn(server) {
		result.Reason, result.Message = audit.TooMany, headroom.Advice
		reset(server)
		reset(client)
	} else {
		defer server.Close()
		defer context.AfterFunc(s.running, func() {
			_ = client.SetWriteDeadline(time.Now().Add(flushPause))
			_ = client.SetReadDeadline(time.Now())
			_ = server.SetDeadline(time.Now().Add(flushPause))
		})()
		var up sync.WaitGroup
		up.Go(func() { result.Received = s.pump(server, client) })
		result.Sent = s.pump(client, server)
		up.Wait()
	}
	result.Millis = float64(time.Since(started).Microseconds()) / 1000
	_, _ = record(result) // it has happened, and the run reports a log that fails
}

// pump passes on an end as an end, and a break as a break.
func (s *Server) pump(dst, src net.Conn) int64 {
	// Without their own methods, the connections copy through memory and hold no pipes.
	n, err := io.Copy(struct{ io.Writer }{dst}, struct{ io.Reader }{src})
	if tcp, ok := dst.(*net.TCPConn); ok && (err == nil || s.running.Err() != nil) {
		_ = tcp.CloseWrite()
	} else {
		reset(dst)
		reset(src)
	}
	return n
}

func reset(c net.Conn) {
	if tcp, ok := c.(*net.TCPConn); ok {
		_ = tcp.SetLinger(0)
	}
	c.Close()
}

// Close ends every connection. Nothing is recorded after it returns.
func (s *Server) Close() {
	s.stop()
	for l := range s.listeners {
		l.Close()
	}
	s.work.Wait()
}
