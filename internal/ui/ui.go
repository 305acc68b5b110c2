// Package ui serves the page on which a user watches a workspace's runs,
// allows what was blocked, and answers questions.
//
// The page can widen the policy, so it is guarded like a shell: see gate. Its
// routes are between it and this package, and no promise to anyone else.
package ui

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"time"

	"github.com/postern/postern/internal/session/control"
	"github.com/postern/postern/internal/util/peer"
	"github.com/postern/postern/internal/workspace/project"
)

// A Server is the page of one workspace.
type Server struct {
	project  *project.Project
	control  control.Dir
	listener net.Listener
	port     uint16
	release  func() // the port's mark

	gate     *gate
	logs     *logs
	policies *policies
	offers   offers
}

// Listen binds a port of the loopback, any if it is 0, and closes it to sandboxes.
// If file is not empty, that log is shown in place of the workspace's.
func Listen(p *project.Project, port uint16, file string) (*Server, error) {
	s := &Server{project: p, control: control.In(p.StateDir), policies: &policies{project: p}}
	var err error
	if s.logs, err = newLogs(p, file); err != nil {
		return nil, err
	}
	address := netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), port)
	l, err := net.ListenTCP("tcp4", net.TCPAddrFromAddrPort(address))
	if err != nil {
		return nil, err
	}
	s.listener, s.port = peer.OwnUserOnly(l), l.Addr().(*net.TCPAddr).AddrPort().Port()
	if err := s.reserve(); err != nil {
		l.Close()
		return nil, err
	}
	s.gate = &gate{port: s.port, shell: newShell(), api: s.routes()}
	return s, nil
}

func (s *Server) reserve() error {
	release, err := s.control.Reserve(s.port)
	if s.release = release; err != nil {
		s.release = func() {}
		return fmt.Errorf("can't close the page's port to sandboxes: %w", err)
	}
	return nil
}

// NewLink returns an address that opens the page once. It replaces one that was not used.
func (s *Server) NewLink() string {
	return fmt.Sprintf("http://%s/?token=%s", s.listener.Addr(), s.gate.newToken())
}

// Serve answers until ctx ends, or the port can't be kept from sandboxes.
func (s *Server) Serve(ctx context.Context) error {
	server := &http.Server{
		Handler: s.gate, DisableGeneralOptionsHandler: true,
		ReadTimeout: 30 * time.Second, IdleTimeout: time.Minute, MaxHeaderBytes: 64 << 10,
	}
	defer func() { server.Close(); s.release() }()
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(s.listener) }()
	for check := time.Tick(250 * time.Millisecond); ; {
		select {
		case <-ctx.Done():
			return nil
		case err := <-failed:
			return err
		case <-check:
			// The mark is a file, and goes when someone clears the state directory.
			if !s.control.Reserved(s.port) {
				s.release()
				if err := s.reserve(); err != nil {
					return err
				}
			}
		}
	}
}
