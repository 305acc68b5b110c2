//go:build linux

package sandbox

import (
	"cmp"
	"errors"
	"net"
	"net/netip"
	"os"
	"slices"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/util/netns"
	"github.com/postern/postern/sandbox/internal/initconn"
)

// A portOrder asks init for sockets.
type portOrder struct {
	Port   uint16
	Listen bool // and not connect
}

// A portReport is followed by its descriptors.
type portReport struct {
	Errno   syscall.Errno
	Sockets int
}

// A portDesk has init make sockets in the sandbox's network.
type portDesk struct {
	mu   sync.Mutex
	conn *initconn.Conn[portOrder, portReport]
}

func (d *portDesk) dial(port uint16) (conn net.Conn, err error) {
	err = d.order(portOrder{Port: port}, func(f *os.File) (err error) {
		conn, err = net.FileConn(f)
		return err
	})
	return conn, err
}

func (d *portDesk) listen(port uint16) (listeners []net.Listener, err error) {
	err = d.order(portOrder{Port: port, Listen: true}, func(f *os.File) error {
		l, err := net.FileListener(f)
		if err == nil {
			listeners = append(listeners, l)
		}
		return err
	})
	return listeners, err
}

func (d *portDesk) order(o portOrder, adopt func(*os.File) error) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if err := d.conn.Send(o); err != nil {
		return err
	}
	r, err := d.conn.Receive()
	if r.Errno != 0 {
		return r.Errno
	}
	for range r.Sockets {
		f, receiveErr := d.conn.ReceiveFD()
		if err = errors.Join(err, receiveErr); receiveErr == nil {
			err = errors.Join(err, adopt(f), f.Close())
		}
	}
	return err
}

// startDialer serves Inside.Dial and Inside.Listen. A socket stays in the
// network where it was made, so only init can make one for them.
func (n *network) startDialer() error {
	f, err := n.pair(dialer)
	if err != nil {
		return err
	}
	conn := initconn.New[portReport, portOrder](f)
	go func() {
		defer conn.Close()
		for {
			o, err := conn.Receive()
			if err != nil {
				return
			}
			open := n.dial
			if o.Listen {
				open = n.listenLater
			}
			fds, errno := open(o.Port)
			err = conn.Send(portReport{errno, len(fds)})
			for _, fd := range fds {
				err = errors.Join(err, conn.SendFD(fd), unix.Close(fd))
			}
			if err != nil {
				return
			}
		}
	}()
	return nil
}

func (n *network) dial(port uint16) ([]int, syscall.Errno) {
	if slices.Contains(n.ports, port) {
		return nil, unix.EADDRINUSE
	}
	for _, addr := range n.loopbacks() {
		if fd, errno := netns.Connect(netip.AddrPortFrom(addr, port)); errno == 0 {
			return []int{fd}, 0
		} else if errno != unix.ECONNREFUSED {
			return nil, errno
		}
	}
	return nil, unix.ECONNREFUSED
}

func (n *network) listenLater(port uint16) (fds []int, errno syscall.Errno) {
	for _, addr := range n.loopbacks() {
		if !slices.Contains(n.roles, catchAll) {
			addr = netns.Every(addr)
		}
		s, err := netns.Listen(netns.TCP, netip.AddrPortFrom(addr, port))
		if err != nil {
			for _, fd := range fds {
				unix.Close(fd)
			}
			errno, _ = errors.AsType[syscall.Errno](err)
			return nil, cmp.Or(errno, unix.EINVAL)
		}
		fds = append(fds, s.FD)
	}
	n.ports = append(n.ports, port)
	return fds, 0
}
