//go:build linux

// Package netns sets up a network namespace that has only a loopback device, so that
// every connection made in it ends at one of the namespace's own listeners.
package netns

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"

	"github.com/google/nftables"
	"github.com/jsimonetti/rtnetlink/v2"
	"golang.org/x/sys/unix"
)

const loopbackIndex = 1

var (
	// Self is the namespace's address besides 127.0.0.1. It is the source of connections to other
	// addresses. Without it, getaddrinfo with AI_ADDRCONFIG would decide that there is no IPv4.
	Self = netip.AddrFrom4([4]byte{198, 18, 0, 1})
	// Loopback is 127.0.0.1.
	Loopback = netip.AddrFrom4([4]byte{127, 0, 0, 1})
)

// Loopbacks returns 127.0.0.1, and also ::1 if ipv6 is set.
func Loopbacks(ipv6 bool) []netip.Addr {
	if ipv6 {
		return []netip.Addr{Loopback, netip.IPv6Loopback()}
	}
	return []netip.Addr{Loopback}
}

// Up brings the loopback device up, and adds routes that make every address a local one.
// It reports whether the kernel has IPv6.
func Up() (ipv6 bool, err error) {
	c, err := rtnetlink.Dial(nil)
	if err != nil {
		return false, err
	}
	defer c.Close()
	if err := raiseLoopback(c); err != nil {
		return false, fmt.Errorf("bring lo up: %w", err)
	}
	if err := c.Address.New(selfAddress()); err != nil {
		return false, fmt.Errorf("give lo an address: %w", err)
	}
	if err := c.Route.Add(localRoute(unix.AF_INET, Self.AsSlice())); err != nil {
		return false, fmt.Errorf("add the default route: %w", err)
	}
	return c.Route.Add(localRoute(unix.AF_INET6, nil)) == nil, nil
}

func raiseLoopback(c *rtnetlink.Conn) error {
	return c.Link.Set(&rtnetlink.LinkMessage{Index: loopbackIndex, Flags: unix.IFF_UP, Change: unix.IFF_UP})
}

func selfAddress() *rtnetlink.AddressMessage {
	return &rtnetlink.AddressMessage{
		Family: unix.AF_INET, PrefixLength: 32, Index: loopbackIndex,
		Attributes: &rtnetlink.AddressAttributes{Address: Self.AsSlice(), Local: Self.AsSlice()},
	}
}

// localRoute is a default route that delivers every packet to this namespace itself.
func localRoute(family uint8, source net.IP) *rtnetlink.RouteMessage {
	return &rtnetlink.RouteMessage{
		Family: family, Table: unix.RT_TABLE_MAIN, Protocol: unix.RTPROT_BOOT, Scope: unix.RT_SCOPE_HOST, Type: unix.RTN_LOCAL,
		Attributes: rtnetlink.RouteAttributes{OutIface: loopbackIndex, Src: source},
	}
}

// OpenLowPorts lets servers in the namespace bind ports below 1024 without a capability.
// It does nothing where /proc/sys is read-only.
func OpenLowPorts() {
	_ = os.WriteFile("/proc/sys/net/ipv4/ip_unprivileged_port_start", []byte("0"), 0)
}

// A Socket is a descriptor and the port that it is bound to.
type Socket struct {
	FD   int
	Port uint16
}

// A Mode is a kind of socket.
type Mode int

// The kinds of socket that Listen makes.
const (
	TCP         Mode = iota
	transparent      // TCP that also accepts connections addressed to other hosts
	UDP
)

// Listen opens a socket and returns its descriptor, to be passed to another process. Unlike
// net.Listen it never uses Multipath TCP, which tproxy can't deliver to.
func Listen(mode Mode, at netip.AddrPort) (Socket, error) {
	family, sa := sockaddr(at)
	typ := unix.SOCK_STREAM
	if mode == UDP {
		typ = unix.SOCK_DGRAM
	}
	fd, err := unix.Socket(family, typ|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return Socket{}, fmt.Errorf("listen on %s: %w", at, err)
	}
	switch {
	case mode == TCP:
		// The connections of an earlier listener must not keep its port.
		err = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1)
	case mode == UDP:
		// A reply must come from the address that was asked.
		err = unix.SetsockoptInt(fd, unix.SOL_IP, unix.IP_PKTINFO, 1)
	case family == unix.AF_INET6:
		err = unix.SetsockoptInt(fd, unix.SOL_IPV6, unix.IPV6_TRANSPARENT, 1)
	default:
		err = unix.SetsockoptInt(fd, unix.SOL_IP, unix.IP_TRANSPARENT, 1)
	}
	if at.Addr() == netip.IPv6Unspecified() {
		err = errors.Join(err, unix.SetsockoptInt(fd, unix.SOL_IPV6, unix.IPV6_V6ONLY, 1))
	}
	err = errors.Join(err, unix.Bind(fd, sa))
	if err == nil && mode != UDP {
		err = unix.Listen(fd, unix.SOMAXCONN)
	}
	if err == nil {
		sa, err = unix.Getsockname(fd)
	}
	if err != nil {
		unix.Close(fd)
		return Socket{}, fmt.Errorf("listen on %s: %w", at, err)
	}
	s := Socket{FD: fd}
	switch sa := sa.(type) {
	case *unix.SockaddrInet4:
		s.Port = uint16(sa.Port)
	case *unix.SockaddrInet6:
		s.Port = uint16(sa.Port)
	}
	return s, nil
}

// Unspecified returns the wildcard address of addr's IP version. After Up, it matches every host.
func Unspecified(addr netip.Addr) netip.Addr {
	if addr.Is4() {
		return netip.IPv4Unspecified()
	}
	return netip.IPv6Unspecified()
}

func sockaddr(at netip.AddrPort) (family int, sa unix.Sockaddr) {
	if at.Addr().Is4() {
		return unix.AF_INET, &unix.SockaddrInet4{Port: int(at.Port()), Addr: at.Addr().As4()}
	}
	return unix.AF_INET6, &unix.SockaddrInet6{Port: int(at.Port()), Addr: at.Addr().As16()}
}

// connectTimeout bounds the wait for a server whose accept queue is full. Any other answers at once.
const connectTimeout = 4000 // milliseconds

// Connect returns a TCP socket that is connected to a local address.
func Connect(to netip.AddrPort) (int, unix.Errno) {
	family, sa := sockaddr(to)
	fd, err := unix.Socket(family, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err == nil {
		if err = unix.Connect(fd, sa); errors.Is(err, unix.EINPROGRESS) {
			err = awaitConnect(fd)
		}
	}
	errno, failed := errors.AsType[unix.Errno](err)
	if failed {
		unix.Close(fd)
	}
	return fd, errno
}

func awaitConnect(fd int) error {
	switch ready, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLOUT}}, connectTimeout); {
	case errors.Is(err, unix.EINTR):
		return awaitConnect(fd)
	case err != nil:
		return err
	case ready == 0:
		return unix.ETIMEDOUT
	}
	errno, err := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_ERROR)
	if errno != 0 {
		return unix.Errno(errno)
	}
	return err
}

// ListenUnix opens a Unix socket of mode 0600 at path.
func ListenUnix(path string) (int, error) {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return -1, err
	}
	if err := errors.Join(unix.Fchmod(fd, 0o600), unix.Bind(fd, &unix.SockaddrUnix{Name: path}), unix.Listen(fd, unix.SOMAXCONN)); err != nil {
		unix.Close(fd)
		return -1, fmt.Errorf("listen on %s: %w", path, err)
	}
	return fd, nil
}

// RaiseLoopback only brings the loopback device up. It fails without CAP_NET_ADMIN even if the
// device is already up, so it also tests for that capability.
func RaiseLoopback() error {
	c, err := rtnetlink.Dial(nil)
	if err != nil {
		return err
	}
	defer c.Close()
	return raiseLoopback(c)
}

// Restore undoes Up and CatchAll in a namespace that outlives this process. The loopback stays up.
func Restore() {
	addrs, _ := net.InterfaceAddrs()
	if !slices.ContainsFunc(addrs, func(a net.Addr) bool { return a.String() == Self.String()+"/32" }) {
		return
	}
	// Each step fails only if there is nothing for it to undo.
	if c, err := nftables.New(); err == nil {
		c.DelTable(&nftables.Table{Family: nftables.TableFamilyINet, Name: "postern"})
		_ = c.Flush()
	}
	c, err := rtnetlink.Dial(nil)
	if err != nil {
		return
	}
	defer c.Close()
	_ = c.Route.Delete(localRoute(unix.AF_INET, nil))
	_ = c.Route.Delete(localRoute(unix.AF_INET6, nil))
	_ = c.Address.Delete(selfAddress())
}
