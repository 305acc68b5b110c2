// Package connlimit keeps some descriptors from the sandbox's traffic. With none
// left, postern could neither read a new policy nor take an answer. It also
// counts what has a limit of its own, and guards the memory.
//
// The kernel gives out the lowest free number, so it is enough to hold on to none of the highest.
package connlimit

import (
	"errors"
	"math"
	"net"
	"sync"
	"syscall"

	"github.com/postern/postern/internal/util/platform"
)

const reserved = 128

// Advice is the message for what is refused for want of a descriptor.
const Advice = "postern has too many connections open; close some, or raise ulimit -n"

var ceiling = sync.OnceValue(func() uintptr {
	limit := descriptorLimit()
	return limit - min(reserved, limit/4)
})

// Size returns how many descriptors may be kept.
func Size() int { return int(min(ceiling(), math.MaxInt32/2)) }

// Allows reports whether a descriptor may be kept for the sandbox's sake.
func Allows(fd uintptr) bool { return fd < ceiling() }

// AllowsConn is Allows for a connection.
func AllowsConn(c net.Conn) bool {
	socket, ok := c.(syscall.Conn)
	if !ok {
		return true
	}
	raw, err := socket.SyscallConn()
	return err != nil || check("", "", raw) == nil
}

// Dialer returns one that fails with EMFILE sooner than the kernel would.
func Dialer() *net.Dialer { return &net.Dialer{Control: check} }

func check(_, _ string, raw syscall.RawConn) (err error) {
	_ = raw.Control(func(fd uintptr) {
		if !Allows(fd) {
			err = syscall.EMFILE
		}
	})
	return err
}

// Lacking reports whether err comes from a want of descriptors or of the kernel's memory, which passes.
func Lacking(err error) bool {
	errno, _ := errors.AsType[syscall.Errno](err)
	return errno == syscall.EMFILE || errno == platform.EMFILE || errno == syscall.ENFILE || errno == platform.ENOBUFS || errno == syscall.ENOMEM
}

// A Listener closes the connections that there is no room for.
type Listener struct{ net.Listener }

// Accept returns the next connection that may be kept.
func (l Listener) Accept() (net.Conn, error) {
	for {
		conn, err := l.Listener.Accept()
		if err != nil || AllowsConn(conn) {
			return conn, err
		}
		conn.Close()
	}
}
