//go:build linux

package sandbox

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"sync"

	"golang.org/x/term"

	"github.com/postern/postern/internal/util/step"
	"github.com/postern/postern/sandbox/internal/initconn"
	"github.com/postern/postern/sandbox/internal/lockdown"
	"github.com/postern/postern/sandbox/internal/rootfs"
)

const hostname = "postern"

// Build makes the sandbox's root and network.
func (s *Sandbox) Build(l Layout) (*Inside, error) {
	if s.bare != nil {
		return s.buildBare(l)
	}
	files := map[string][]byte{
		"/etc/resolv.conf": []byte("nameserver 127.0.0.1\noptions edns0\n"),
		"/etc/hosts":       []byte("127.0.0.1 localhost " + hostname + "\n::1 localhost ip6-localhost\n"),
	}
	maps.Copy(files, l.Files)
	if s.abi < lockdown.ClosesSockets {
		sockets, err := hostSockets(l.Sockets)
		if err != nil {
			return nil, fmt.Errorf("can't list the host's sockets: %w", err)
		}
		l.Hide = append(sockets, l.Hide...)
	}
	var late [][]string
	var contents []func() []byte
	for _, f := range l.SlowFiles {
		late, contents = append(late, f.Paths), append(contents, sync.OnceValue(f.Content))
	}
	var overlays []rootfs.Overlay
	for _, o := range l.Overlays {
		overlays = append(overlays, rootfs.Overlay(o))
	}
	var binds []rootfs.Bind
	for _, b := range l.Binds {
		binds = append(binds, rootfs.Bind(b))
	}
	plan, err := rootfs.NewPlan(rootfs.Wishes{
		Overlays: overlays, Binds: binds, ShadowStore: l.ShadowStore, ShadowRoots: l.ShadowRoots,
		Read: l.Read, Write: l.Write, Sockets: l.Sockets, Home: l.Home, HomeStore: l.HomeStore, Hide: l.Hide, Protect: l.Protect,
		Files: files, Late: late, Programs: l.Programs, Terminal: s.terminal(), Superuser: <-s.survey,

		Fence: rootfs.Fence(l.Fence),
	})
	if err != nil {
		return nil, err
	}
	if <-s.init.Started; s.init.Err != nil {
		return nil, step.UserNamespace.Failed(fmt.Errorf("can't create namespaces: %w", s.init.Err))
	}
	// If init has given up, its report says more than a failure to send would.
	_ = s.conn.Send(order{Plan: plan, LocalPorts: l.LocalPorts, SSHAgent: l.SSHAgent, LandlockABI: s.abi})
	notifyForwarded(s.signals)
	for _, f := range plan.Late {
		_ = s.conn.SendBytes(contents[f.Content]())
	}
	r, err := s.receive()
	if err != nil {
		return nil, err
	}
	inside := &Inside{LandlockABI: s.abi}
	for _, role := range r.Sockets {
		f, err := s.conn.ReceiveFD()
		if err != nil {
			return nil, err
		}
		switch role {
		case dialer:
			desk := &portDesk{conn: initconn.New[portOrder, portReport](f)}
			inside.dial, inside.listen = desk.dial, desk.listen
		case shadower:
			s.shadows.conn = initconn.New[[]rootfs.Shadow, step.Flat](f)
		default:
			if err := errors.Join(inside.adopt(role, f), f.Close()); err != nil {
				return nil, err
			}
			continue
		}
		go func() { <-s.closed; f.Close() }()
	}
	return inside, nil
}

func (in *Inside) adopt(r role, f *os.File) (err error) {
	if r == dnsPackets {
		in.DNSPackets, err = net.FilePacketConn(f)
		return err
	}
	l, err := net.FileListener(f)
	switch r {
	case proxyPort:
		in.Proxy = l
	case proxySocket:
		in.Socket = l
	case sshAgent:
		in.SSHAgent = l
	case catchAll:
		in.CatchAll = append(in.CatchAll, l)
	case localPort:
		in.Local = append(in.Local, l)
	case dnsStream:
		in.DNSStream = l
	case dnsPackets, dialer, shadower:
	}
	return err
}

// terminal returns the device behind the first stream that is a terminal.
func (s *Sandbox) terminal() string {
	for _, f := range s.streams {
		if term.IsTerminal(int(f.Fd())) {
			path, _ := os.Readlink(fmt.Sprintf("/proc/self/fd/%d", f.Fd()))
			return path
		}
	}
	return ""
}
