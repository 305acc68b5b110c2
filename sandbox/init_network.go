//go:build linux

package sandbox

import (
	"io"
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/util/netns"
)

const dnsPort = 53

// A network collects the sockets that init hands out.
type network struct {
	ipv6     bool
	roles    []role
	fds      []int
	ports    []uint16  // on which the owner listens
	nftables io.Closer // held, so that it is not collected and closed
}

// setUp needs no files, so it can run while the root is built.
func (n *network) setUp(localPorts <-chan []uint16) (err error) {
	if n.ipv6, err = netns.Up(); err != nil {
		return err
	}
	// Fixed ports come first, lest a free port be chosen that is one of them.
	for _, port := range <-localPorts {
		if port == dnsPort {
			continue
		}
		for _, addr := range n.loopbacks() {
			if _, err := n.listen(localPort, netns.TCP, addr, port); err != nil {
				return err
			}
		}
	}
	// On every address, so that a client with a resolver of its own choosing is answered too.
	if _, err := n.listen(dnsPackets, netns.UDP, netip.IPv4Unspecified(), dnsPort); err != nil {
		return err
	}
	if _, err := n.listen(dnsStream, netns.TCP, netns.Loopback, dnsPort); err != nil {
		return err
	}
	if _, err := n.listen(proxyPort, netns.TCP, netns.Loopback, 0); err != nil {
		return err
	}
	n.divert()
	return n.startDialer()
}

func (n *network) listenUnix(r role, path string) error {
	s, err := netns.ListenUnix(path)
	if err == nil {
		n.roles, n.fds = append(n.roles, r), append(n.fds, s.FD)
	}
	return err
}

// divert sets the catch-all up, if the kernel can. Going without costs
// convenience and not confinement, so the owner is told but nothing fails.
func (n *network) divert() {
	before := len(n.fds)
	var listeners []netip.AddrPort
	for _, addr := range n.loopbacks() {
		if at, err := n.listen(catchAll, netns.Transparent, addr, 0); err == nil {
			listeners = append(listeners, at)
		}
	}
	// A kernel may have tproxy for IPv4 alone.
	for ; len(listeners) > 0; listeners = listeners[:len(listeners)-1] {
		var err error
		if n.nftables, err = netns.Divert(listeners...); err == nil {
			break
		}
	}
	keep := before + len(listeners)
	for _, fd := range n.fds[keep:] {
		unix.Close(fd)
	}
	n.roles, n.fds = n.roles[:keep], n.fds[:keep]
}

func (n *network) loopbacks() []netip.Addr {
	if n.ipv6 {
		return []netip.Addr{netns.Loopback, netip.IPv6Loopback()}
	}
	return []netip.Addr{netns.Loopback}
}

func (n *network) listen(r role, mode netns.Mode, addr netip.Addr, port uint16) (netip.AddrPort, error) {
	s, err := netns.Listen(mode, netip.AddrPortFrom(addr, port))
	if err == nil {
		n.roles, n.fds, n.ports = append(n.roles, r), append(n.fds, s.FD), append(n.ports, s.Port)
	}
	return netip.AddrPortFrom(addr, s.Port), err
}
