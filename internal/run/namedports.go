package run

import (
	"fmt"
	"net"
	"os"
	"slices"

	"github.com/postern/postern/internal/run/expose"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/sandbox"
)

// mostNamedPorts bounds the descriptors that a long list of hosts can take.
const mostNamedPorts = 64

const noCatchAll = "this kernel lacks nftables tproxy, so clients that ignore HTTP_PROXY reach only the ports that the policy names, " +
	"and servers inside can't listen on those\n  to mend that: sudo modprobe nft_tproxy"

// namedPorts stand in for a catch-all: each of the policy's ports has a listener, on every address inside.
type namedPorts struct {
	localPorts
	spared []uint16 // for others to listen on
}

func (s *session) serveNamedPorts(inside *sandbox.Inside, serve func(net.Listener)) *namedPorts {
	// These are on the loopback alone, and in the way.
	for _, l := range inside.Local {
		l.Close()
	}
	p := &namedPorts{localPorts{inside, serve, map[uint16][]net.Listener{}}, []uint16{dnsPort}}
	for _, text := range s.Expose {
		port, _ := expose.ParsePort(text) // it has been checked
		p.spared = append(p.spared, port.Inside)
	}
	for _, missing := range p.follow(s.policy) {
		fmt.Fprintf(os.Stderr, "postern: only clients that use HTTP_PROXY can reach %s\n", missing)
	}
	return p
}

// follow opens and closes ports as a policy has them, and names those that it can't open.
func (p *namedPorts) follow(pol *policy.Policy) (missing []string) {
	var wanted []uint16
	for _, t := range pol.LocalTargets() {
		wanted = append(wanted, t.Port)
	}
	others := slices.DeleteFunc(pol.Ports(), func(port uint16) bool { return slices.Contains(wanted, port) })
	if len(others) > mostNamedPorts {
		missing = append(missing, fmt.Sprintf("ports above %d (without tproxy, postern listens on %d at most)", others[mostNamedPorts-1], mostNamedPorts))
		others = others[:mostNamedPorts]
	}
	wanted = append(wanted, others...)
	for port, listeners := range p.open {
		if !slices.Contains(wanted, port) {
			for _, l := range listeners {
				l.Close()
			}
			delete(p.open, port)
		}
	}
	for _, port := range wanted {
		if p.open[port] != nil || slices.Contains(p.spared, port) {
			continue
		}
		listeners, err := p.inside.Listen(port)
		if p.add(listeners); err != nil {
			missing = append(missing, fmt.Sprintf("port %d (%v)", port, err))
		}
	}
	return missing
}
