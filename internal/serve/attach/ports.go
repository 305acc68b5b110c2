package attach

import (
	"maps"
	"net"
	"net/netip"
	"slices"

	"github.com/postern/postern/internal/session/sandboxapi"
)

const dnsPort = 53

// A localPort is a loopback port here that leads to target, on the gateway's loopback.
type localPort struct {
	port   uint16
	target string
}

// updatePorts opens and closes local ports to match the gateway's settings.
func (a *attachment) updatePorts(setup sandboxapi.Kit) {
	var wanted []localPort
	for _, port := range slices.Sorted(maps.Keys(setup.Ports)) {
		if port != dnsPort {
			wanted = append(wanted, localPort{port, setup.Ports[port]})
		}
	}
	a.ports.Update(wanted, func(p localPort) []net.Listener {
		listeners := []net.Listener{} // not nil, so that a port that is taken is reported only once
		for _, addr := range []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()} {
			l, err := net.Listen("tcp", netip.AddrPortFrom(addr, p.port).String())
			if err != nil {
				if addr.Is4() { // the machine may have no IPv6
					warn("%s here does not lead outside: %v", p.target, err)
				}
				break
			}
			listeners = append(listeners, l)
			a.relays.serve(l, func(client stream) { a.relays.toTarget(client, p.target) })
		}
		return listeners
	})
}
