package attach

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/network/netconn"
	"github.com/postern/postern/internal/util/netns"
)

// lockName is an abstract Unix socket that serves as a lock. Each network namespace has its
// own, and the kernel releases it when the process exits.
const lockName = "@postern-attach"

// catchAll captures every connection and DNS query in a namespace that has only a loopback.
// It changes no file: every address becomes local, so attach answers for whichever server resolv.conf names.
func (a *attachment) catchAll(fakeRange netip.Prefix) (undo func(), err error) {
	var undos []func() error
	release := func() {
		for _, undo := range slices.Backward(undos) {
			_ = undo()
		}
	}
	defer func() {
		if err != nil {
			release()
		}
	}()
	lock, err := net.Listen("unix", lockName)
	if errors.Is(err, unix.EADDRINUSE) {
		return nil, errAlreadyAttached
	} else if err != nil {
		return nil, err
	}
	undos = append(undos, lock.Close)
	if err := netns.RaiseLoopback(); errors.Is(err, unix.EPERM) {
		return nil, errors.New("they take CAP_NET_ADMIN (for Docker, root and --cap-add NET_ADMIN)")
	} else if err != nil {
		return nil, fmt.Errorf("this kernel won't let the loopback be set up (%w)", err)
	}
	// Take port 53 before changing anything. If another program has it, that one may be using the routes.
	packets, err := net.ListenPacket("udp4", ":53")
	if err != nil {
		return nil, err
	}
	undos = append(undos, packets.Close)
	streams, err := net.Listen("tcp4", ":53")
	if err != nil {
		return nil, err
	}
	undos = append(undos, streams.Close)

	netns.Restore() // in case an earlier attach was killed
	undos = append(undos, func() error { netns.Restore(); return nil })
	ipv6, err := netns.Up()
	if err != nil {
		return nil, fmt.Errorf("can't %w", err)
	}
	caught, err := divert(ipv6)
	if err != nil {
		return nil, fmt.Errorf("this kernel lacks nftables tproxy (%w)", err)
	}

	names := newResolver(a.Server.resolve, fakeRange)
	go func() { _ = names.servePackets(packets) }()
	a.relays.serve(streams, names.serveStream)
	if packets, err := listenDNS6(); err == nil {
		undos = append(undos, packets.Close)
		go func() { _ = names.servePackets(packets) }()
	}
	for _, l := range caught {
		a.relays.serve(l, func(client stream) { a.relayCaught(client, names) })
	}
	return release, nil
}

// divert returns the listeners that now get every connection.
func divert(ipv6 bool) (listeners []net.Listener, err error) {
	sockets, conn, err := netns.CatchAll(ipv6)
	if err != nil {
		return nil, err
	}
	go conn.Close() // it waits for the kernel's clean-up
	for _, s := range sockets {
		f := os.NewFile(uintptr(s.FD), "catch-all")
		defer f.Close()
		l, err := net.FileListener(f)
		if err != nil {
			return nil, err
		}
		listeners = append(listeners, l)
	}
	return listeners, nil
}

// listenDNS6 opens UDP port 53 for IPv6. IP_FREEBIND lets it reply from whichever address was queried.
func listenDNS6() (net.PacketConn, error) {
	config := net.ListenConfig{Control: func(_, _ string, c syscall.RawConn) error {
		return c.Control(func(fd uintptr) { _ = unix.SetsockoptInt(int(fd), unix.SOL_IP, unix.IP_FREEBIND, 1) })
	}}
	return config.ListenPacket(context.Background(), "udp6", "[::]:53")
}

// relayCaught relays a connection from the catch-all, whose local address is its real destination.
func (a *attachment) relayCaught(client stream, names *resolver) {
	at, err := netip.ParseAddrPort(client.LocalAddr().String())
	switch host, named := names.fakeIPs.Lookup(at.Addr()); {
	case err != nil:
		netconn.Reset(client)
	case named:
		a.relays.toTarget(client, net.JoinHostPort(host.String(), strconv.Itoa(int(at.Port()))))
	case at.Port() == dnsPort:
		names.serveStream(client)
	default:
		a.relays.toTarget(client, at.String())
	}
}
