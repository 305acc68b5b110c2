//go:build linux

package syscallproxy

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"net"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/sandbox/internal/execwatch"
)

const (
	maxAddress = 128 // struct sockaddr_storage
	// handshakeTimeout bounds a TCP handshake on the loopback, which is instant unless the caller interferes.
	handshakeTimeout = 10 * time.Second
)

// An address is a struct sockaddr, for TCP or for a Unix socket with a path.
type address struct {
	family int
	tcp    netip.AddrPort
	path   string
}

func parseAddress(b []byte) (address, error) {
	if len(b) < 3 {
		return address{}, unix.EINVAL
	}
	a, ip := address{family: int(binary.NativeEndian.Uint16(b))}, []byte(nil)
	switch {
	case a.family == unix.AF_UNIX && b[2] == 0:
		return address{}, unix.EACCES // every abstract socket is the host's
	case a.family == unix.AF_UNIX:
		path, _, _ := bytes.Cut(b[2:], []byte{0})
		a.path = string(path)
		return a, nil
	case a.family == unix.AF_INET && len(b) >= unix.SizeofSockaddrInet4:
		ip = b[4:8]
	case a.family == unix.AF_INET6 && len(b) >= 24: // the scope may be left out
		ip = b[8:24]
	case a.family == unix.AF_INET, a.family == unix.AF_INET6:
		return address{}, unix.EINVAL
	default:
		return address{}, unix.EAFNOSUPPORT
	}
	addr, _ := netip.AddrFromSlice(ip)
	a.tcp = netip.AddrPortFrom(addr.Unmap(), binary.BigEndian.Uint16(b[2:]))
	return a, nil
}

// connect carries out connect(2). It never dials the TCP address that the caller asks for.
// That address only selects which of the owner's listeners gets the connection.
func (p *Proxy) connect(c caller) error {
	if size := c.int(2); size < 0 || size > maxAddress {
		return unix.EINVAL
	}
	raw, err := c.bytes(1, c.int(2))
	if err != nil {
		return err
	}
	to, err := parseAddress(raw)
	if err != nil {
		return err
	}
	s, err := c.socket(to.family)
	if err != nil {
		return err
	}
	defer unix.Close(s.fd)
	if to.family == unix.AF_UNIX {
		return p.connectUnix(c, s, to.path)
	}
	name, _ := os.ReadFile("/proc/" + strconv.Itoa(s.process) + "/comm")
	accept := p.Route(to.tcp, strings.TrimSuffix(string(name), "\n"))
	if accept == nil || !c.isPending() {
		return unix.ECONNREFUSED
	}
	server, err := pair(s.fd, to)
	if err != nil {
		return err
	}
	if err := s.deliver(c); err != nil {
		server.Close()
		return err
	}
	accept(server)
	return nil
}

func (p *Proxy) connectUnix(c caller, s socket, path string) error {
	file, err := c.find(unix.AT_FDCWD, path, true)
	if err != nil {
		return err
	}
	defer file.close()
	if !slices.Contains(p.Sockets, file.path()) || !c.isPending() {
		return unix.EACCES
	}
	if err := unix.Connect(s.fd, &unix.SockaddrUnix{Name: file.link()}); err != nil {
		return err
	}
	return s.deliver(c)
}

// A socket is a copy of the caller's socket, or a new one that will replace it.
type socket struct {
	fd, process int
	isNew       bool
	flags       int // of the caller's descriptor, if isNew
}

// socket returns the socket to connect. It prefers the caller's own, which has the caller's
// options and may already be registered with epoll.
func (c caller) socket(family int) (s socket, err error) {
	if s.process, err = c.process(); err != nil {
		return s, err
	}
	if s.fd, err = execwatch.CopyFD(s.process, c.int(0)); err == nil {
		if err = checkUnconnected(s.fd, family); err != nil {
			unix.Close(s.fd)
		}
		return s, err
	}
	// Docker's seccomp profile refuses pidfd_getfd.
	if s.flags, err = c.fdInfo(c.int(0), "flags", 8); err != nil {
		return s, err
	}
	if target, _ := os.Readlink(c.proc("fd/" + strconv.Itoa(c.int(0)))); !strings.HasPrefix(target, "socket:") {
		return s, unix.ENOTSOCK
	}
	s.isNew = true
	if s.fd, err = unix.Socket(family, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|s.flags&unix.O_NONBLOCK, 0); err == nil && family != unix.AF_UNIX {
		_ = unix.SetsockoptInt(s.fd, unix.SOL_TCP, unix.TCP_NODELAY, 1) // most clients will have asked for it
	}
	return s, err
}

func checkUnconnected(fd, family int) error {
	if domain, err := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_DOMAIN); err != nil {
		return err
	} else if domain != family {
		return unix.EAFNOSUPPORT
	}
	if _, err := unix.Getpeername(fd); err == nil {
		return unix.EISCONN
	}
	return nil
}

// deliver puts a new socket in the place of the caller's descriptor.
func (s socket) deliver(c caller) error {
	if !s.isNew {
		return nil
	}
	return c.listener.Replace(c.Notification, c.int(0), s.fd, s.flags&unix.O_CLOEXEC)
}

// pair connects fd to a temporary listener on the loopback, and returns the server's end.
// The listener is closed at once, so no port on the host leads to the owner's listeners.
func pair(fd int, to address) (*net.TCPConn, error) {
	loopback := netip.IPv6Loopback()
	if to.tcp.Addr().Is4() {
		loopback = netip.AddrFrom4([4]byte{127, 0, 0, 1})
	}
	var config net.ListenConfig
	config.SetMultipathTCP(false)
	l, err := config.Listen(context.Background(), "tcp", netip.AddrPortFrom(loopback, 0).String())
	if err != nil {
		return nil, err
	}
	defer l.Close()
	listener, _ := l.(*net.TCPListener)
	at, _ := l.Addr().(*net.TCPAddr)
	var target unix.Sockaddr = &unix.SockaddrInet6{Addr: loopback.As16(), Port: at.Port}
	if to.family == unix.AF_INET {
		target = &unix.SockaddrInet4{Addr: loopback.As4(), Port: at.Port}
	}
	// An interrupted connect goes on by itself.
	if err := unix.Connect(fd, target); err != nil && !errors.Is(err, unix.EINPROGRESS) && !errors.Is(err, unix.EINTR) {
		return nil, err
	}
	return acceptFrom(listener, fd)
}

// acceptFrom accepts the connection from fd, and closes those of anyone else who has found the port.
func acceptFrom(l *net.TCPListener, fd int) (*net.TCPConn, error) {
	var own netip.AddrPort
	name, err := unix.Getsockname(fd)
	switch a := name.(type) {
	case *unix.SockaddrInet4:
		own = netip.AddrPortFrom(netip.AddrFrom4(a.Addr), uint16(a.Port))
	case *unix.SockaddrInet6:
		own = netip.AddrPortFrom(netip.AddrFrom16(a.Addr).Unmap(), uint16(a.Port))
	}
	for err = errors.Join(err, l.SetDeadline(time.Now().Add(handshakeTimeout))); err == nil; {
		var conn *net.TCPConn
		if conn, err = l.AcceptTCP(); err == nil && conn.RemoteAddr().String() == own.String() {
			return conn, nil
		} else if err == nil {
			conn.Close()
		}
	}
	// Otherwise the kernel would retry the connection later, when the port may belong to someone else.
	_ = unix.Shutdown(fd, unix.SHUT_RDWR)
	return nil, err
}
