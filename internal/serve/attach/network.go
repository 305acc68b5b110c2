package attach

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"

	"github.com/postern/postern/internal/session/sandboxapi"
)

// spareTunnels are devices that the kernel adds to every network namespace once their modules
// are loaded. While they are down they lead nowhere.
var spareTunnels = []string{"tunl0", "sit0", "gre0", "gretap0", "erspan0", "ip_vti0", "ip6_vti0", "ip6tnl0", "ip6gre0"}

// engineSockets let anyone who can open them start a container that has a network.
var engineSockets = []string{"/var/run/docker.sock", "/run/podman/podman.sock", "/run/containerd/containerd.sock"}

// networkDevices returns the devices other than the loopback. One that is down counts, since it may be about to come up.
func networkDevices(devices []net.Interface) (names []string) {
	for _, d := range devices {
		if d.Flags&net.FlagLoopback == 0 && (d.Flags&net.FlagUp != 0 || !slices.Contains(spareTunnels, d.Name)) {
			names = append(names, d.Name)
		}
	}
	return names
}

// setUpNetwork sets up DNS and the catch-all if it can, and otherwise tells the user why not.
func (a *attachment) setUpNetwork(setup sandboxapi.Setup) (restore func(), err error) {
	for _, path := range engineSockets {
		if info, err := os.Stat(path); err == nil && info.Mode().Type() == fs.ModeSocket {
			warn("warning: %s is here, and whoever can open it can start a container with a network", path)
		}
	}
	restore = func() {}
	devices, why := net.Interfaces()
	if why != nil {
		warn("warning: can't tell whether there is another way out of here: %v", why)
	} else if names := networkDevices(devices); names != nil {
		warn("warning: there is a network here (%s), and attach confines nothing: programs can go round the policy\n"+
			"  for Docker, give --network none", strings.Join(names, ", "))
		why = errors.New("attach leaves a real network as it is")
	} else if undo, err := a.catchAll(setup.FakeRange); err != nil {
		why = err
	} else {
		return undo, nil
	}
	devices, _ = net.Interfaces()
	if slices.ContainsFunc(devices, func(d net.Interface) bool { return d.Flags&(net.FlagLoopback|net.FlagUp) == net.FlagLoopback }) {
		return restore, fmt.Errorf("the loopback is down, and stays so: %w\n  bring it up first: ip link set lo up", why)
	}
	if errors.Is(why, errAlreadyAttached) {
		a.note("%v, so clients that ignore HTTP_PROXY go through that one", why)
	} else {
		a.note("no DNS or catch-all, so only clients that use HTTP_PROXY can reach allowed hosts: %v", why)
	}
	return restore, nil
}

var errAlreadyAttached = errors.New("another attach has DNS and the catch-all here")

const dnsPort = 53

// A localPort is a loopback port here that leads to target, on the gateway's loopback.
type localPort struct {
	port   uint16
	target string
}

// updatePorts opens and closes local ports to match the gateway's settings.
func (a *attachment) updatePorts(setup sandboxapi.Setup) {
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
