// Package expose makes servers in a sandbox reachable on the host's loopback: any port for postern run
// --expose, and a single request for the callback of a sign-in.
package expose

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/explain"
	"github.com/postern/postern/internal/network/connlimit"
	"github.com/postern/postern/internal/network/netconn"
	"github.com/postern/postern/internal/util/peer"
	"github.com/postern/postern/internal/util/platform"
)

const (
	// flushTimeout is how long a server's remaining data may take to reach a client after the run ends.
	flushTimeout = time.Second
	// maxConnections is the most that can be open on all ports together.
	maxConnections = 4096
)

// A Port maps a port on the host to a port in the sandbox.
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

// A Server listens on the host's ports and relays connections into the sandbox.
type Server struct {
	users     peer.Users
	listeners map[net.Listener]uint16 // to the port inside
	running   context.Context
	stop      context.CancelFunc
	work      sync.WaitGroup
	open      connlimit.Quota
}

// Listen opens the host's ports but serves nothing yet, so that a busy port stops a run before it starts.
// Only the current user and the given users may connect.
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
			case addr != "::1" || errno == platform.EADDRINUSE: // Any other failure on ::1 means that there is no IPv6.
				s.Close()
				return nil, fmt.Errorf("can't listen on the host's port %d: %w; choose another with --expose HOST_PORT:%d", p.Host, errno, p.Inside)
			}
		}
	}
	return s, nil
}

// Serve relays connections in the background until Close. It records each one before it dials.
func (s *Server) Serve(dial func(port uint16) (net.Conn, error), record func(audit.Event) (uint64, error)) {
	for l, port := range s.listeners {
		s.work.Go(func() {
			for {
				client, err := netconn.Accept(l, nil)
				if err != nil {
					return
				}
				s.work.Go(func() { s.relay(client, port, dial, record) })
			}
		})
	}
}

func (s *Server) relay(client net.Conn, port uint16, dial func(uint16) (net.Conn, error), record func(audit.Event) (uint64, error)) {
	defer client.Close()
	started := time.Now()
	e := audit.Event{
		Kind: audit.Connect, Door: audit.ExposeDoor, Decision: audit.Allow, Host: "localhost", Port: port,
		Reason: audit.Local, Message: "from the host, to a server inside",
	}
	defer explain.RecoverPanic(record, e)
	switch err := s.users.Check(client); {
	case !connlimit.AllowsConn(client):
		e.Decision, e.Reason, e.Message = audit.Deny, audit.TooMany, connlimit.Advice
	case err != nil:
		e.Decision, e.Reason, e.Message = audit.Deny, audit.WrongUser, err.Error()
		if other, ok := errors.AsType[peer.OtherUserError](err); ok {
			e.Message += fmt.Sprintf("; to serve that user, run with --expose-to %d", other.UID)
		}
	case !s.open.Take(maxConnections):
		e.Decision, e.Reason = audit.Deny, audit.TooMany
		e.Message = fmt.Sprintf("the exposed ports have %d connections open, which is the most; close some", maxConnections)
	default:
		defer s.open.Give()
	}
	seq, err := record(e)
	if err != nil || e.Blocked() {
		netconn.Reset(client)
		return
	}
	result := audit.Event{Kind: audit.Result, Of: seq, Host: "localhost", Port: port}
	if server, err := dial(port); err != nil {
		result.Reason, result.Message = audit.Unreachable, "no server inside takes connections on that port"
		netconn.Reset(client)
	} else if !connlimit.AllowsConn(server) {
		result.Reason, result.Message = audit.TooMany, connlimit.Advice
		netconn.Reset(server)
		netconn.Reset(client)
	} else {
		defer server.Close()
		defer context.AfterFunc(s.running, func() {
			_ = client.SetWriteDeadline(time.Now().Add(flushTimeout))
			_ = client.SetReadDeadline(time.Now())
			_ = server.SetDeadline(time.Now().Add(flushTimeout))
		})()
		var pump netconn.Pump
		var up sync.WaitGroup
		up.Go(func() { result.Received = s.copy(&pump, server, client) })
		result.Sent = s.copy(&pump, client, server)
		up.Wait()
		pump.Close(client, server)
	}
	result.Millis = float64(time.Since(started).Microseconds()) / 1000
	_, _ = record(result) // A failure of the log has its own notice.
}

func (s *Server) copy(pump *netconn.Pump, dst, src net.Conn) int64 {
	n, err := netconn.Copy(dst, src)
	if s.running.Err() != nil {
		err = nil // Close has set deadlines, and the end of a run is a clean end for the client.
	}
	pump.Done(dst, src, err)
	return n
}

// Close ends every connection. Nothing is recorded after it returns.
func (s *Server) Close() {
	s.stop()
	for l := range s.listeners {
		l.Close()
	}
	s.work.Wait()
}
