package run

import (
	"fmt"
	"net"
	"slices"

	"github.com/postern/postern/policy"
	"github.com/postern/postern/sandbox"
)

// localPorts are the listeners inside that stand for ports of the host.
type localPorts struct {
	inside *sandbox.Inside
	serve  func(net.Listener)
	open   map[uint16][]net.Listener
}

func serveLocalPorts(inside *sandbox.Inside, serve func(net.Listener)) *localPorts {
	ports := &localPorts{inside, serve, map[uint16][]net.Listener{}}
	ports.add(inside.Local)
	return ports
}

func (p *localPorts) add(listeners []net.Listener) {
	for _, l := range listeners {
		if at, ok := l.Addr().(*net.TCPAddr); ok {
			p.open[at.AddrPort().Port()] = append(p.open[at.AddrPort().Port()], l)
			p.serve(l)
		}
	}
}

// follow opens and closes ports as a new policy has them, and names those that it can't open.
func (p *localPorts) follow(pol *policy.Policy) (missing []string) {
	wanted := pol.LocalTargets()
	for port, listeners := range p.open {
		if !slices.ContainsFunc(wanted, func(t policy.Target) bool { return t.Port == port }) {
			for _, l := range listeners {
				l.Close()
			}
			delete(p.open, port)
		}
	}
	for _, t := range wanted {
		if p.open[t.Port] != nil || t.Port == dnsPort {
			continue
		}
		listeners, err := p.inside.Listen(t.Port)
		if p.add(listeners); err != nil {
			missing = append(missing, fmt.Sprintf("%s (%v)", t, err))
		}
	}
	return missing
}
