package expose

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"sync"
	"syscall"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/network/connlimit"
	"github.com/postern/postern/internal/network/netconn"
	"github.com/postern/postern/internal/util/peer"
	"github.com/postern/postern/internal/util/platform"
)

// A Server listens on the host's ports and relays connections into the sandbox.
type Server struct {
	users   peer.Users
	mark    Mark
	running context.Context
	stop    context.CancelFunc
	work    sync.WaitGroup
	open    connlimit.Quota

	mu     sync.Mutex
	ports  []*hostPort
	handle func(client net.Conn, inside uint16) // nil until Serve
}

// A hostPort is one published port, on each of the host's loopback addresses.
type hostPort struct {
	Port
	listeners []net.Listener
	published context.Context
	withdraw  context.CancelFunc
	unmark    func() // nil unless the port is marked
}

// A Mark tells other runs that a port of the host leads into a sandbox, until release is called.
type Mark func(port uint16) (release func(), err error)

// Listen opens the host's ports but serves nothing yet, so that a busy port stops a run before it starts.
// Only the current user and the given users may connect. mark may be nil.
func Listen(ports []Port, users peer.Users, mark Mark) (*Server, error) {
	s := &Server{users: users, mark: mark}
	s.running, s.stop = context.WithCancel(context.Background())
	if _, err := s.Add(ports, func([]Port) error { return nil }); err != nil {
		return nil, err
	}
	return s, nil
}

// Add publishes all of the ports or none, and returns them with their host ports. It calls admit with
// those that are new, once they are open and before any is served.
func (s *Server) Add(ports []Port, admit func([]Port) error) (all []Port, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.running.Err() != nil {
		return nil, errors.New("the run is ending")
	}
	before := len(s.ports)
	defer func() {
		if err != nil {
			for _, h := range s.ports[before:] {
				h.close()
			}
			all, s.ports = nil, s.ports[:before]
		}
	}()
	var added []Port
	for _, p := range ports {
		if i := slices.IndexFunc(s.ports, func(h *hostPort) bool { return h.Inside == p.Inside && cmp.Or(p.Host, h.Host) == h.Host }); i >= 0 {
			all = append(all, s.ports[i].Port)
			continue
		} else if len(s.ports) == maxPorts {
			return nil, errTooMany
		}
		h, err := listen(p)
		if err != nil {
			return nil, err
		}
		s.ports, all, added = append(s.ports, h), append(all, h.Port), append(added, h.Port)
		if s.mark == nil {
			continue
		} else if h.unmark, err = s.mark(h.Host); err != nil {
			return nil, fmt.Errorf("can't mark the host's port %d as exposed: %w", h.Host, err)
		}
	}
	if err := admit(added); err != nil {
		return nil, err
	}
	if s.handle != nil {
		s.accept(s.ports[before:])
	}
	return all, nil
}

func listen(p Port) (*hostPort, error) {
	h := &hostPort{Port: p}
	for _, addr := range []string{"127.0.0.1", "::1"} {
		l, err := net.Listen("tcp", net.JoinHostPort(addr, strconv.Itoa(int(h.Host))))
		errno, _ := errors.AsType[syscall.Errno](err)
		switch {
		case err == nil:
			at, _ := l.Addr().(*net.TCPAddr)
			h.Host, h.listeners = at.AddrPort().Port(), append(h.listeners, l)
		case addr != "::1" || errno == platform.EADDRINUSE: // Any other failure on ::1 means that there is no IPv6.
			h.close()
			return nil, fmt.Errorf("can't listen on the host's port %d: %w; choose another as HOST_PORT:%d, or any as auto:%[3]d", h.Host, errno, p.Inside)
		}
	}
	h.published, h.withdraw = context.WithCancel(context.Background())
	return h, nil
}

func (h *hostPort) close() {
	// The mark goes first, since another run may make its own as soon as the port is free.
	if h.unmark != nil {
		h.unmark()
		h.unmark = nil
	}
	for _, l := range h.listeners {
		l.Close()
	}
}

// Remove withdraws the ports that match, cuts their connections, and returns them.
func (s *Server) Remove(match func(Port) bool) (removed []Port) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ports = slices.DeleteFunc(s.ports, func(h *hostPort) bool {
		if !match(h.Port) {
			return false
		}
		h.withdraw()
		h.close()
		removed = append(removed, h.Port)
		return true
	})
	return removed
}

// Ports returns the published ports, the oldest first.
func (s *Server) Ports() (ports []Port) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, h := range s.ports {
		ports = append(ports, h.Port)
	}
	return ports
}

// Serve relays connections in the background until Close. It records each one before it dials.
func (s *Server) Serve(dial func(port uint16) (net.Conn, error), record func(audit.Event) (uint64, error)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.handle = func(client net.Conn, inside uint16) { s.relay(client, inside, dial, record) }
	s.accept(s.ports)
}

func (s *Server) accept(ports []*hostPort) {
	for _, h := range ports {
		for _, l := range h.listeners {
			s.work.Go(func() {
				for {
					client, err := netconn.Accept(l, nil)
					if err != nil {
						return
					}
					s.work.Go(func() {
						defer context.AfterFunc(h.published, func() { netconn.Reset(client) })()
						s.handle(client, h.Inside)
					})
				}
			})
		}
	}
}

// Close ends every connection. Nothing is recorded after it returns.
func (s *Server) Close() {
	s.mu.Lock()
	s.stop()
	for _, h := range s.ports {
		h.close()
	}
	s.mu.Unlock()
	s.work.Wait()
}
