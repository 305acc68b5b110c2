// Package connlimit keeps clients' traffic from using up postern's file descriptors and
// memory. With no descriptor left, postern could neither reload its policy nor accept an
// approval. The package also has counters for concurrency limits and rate limits.
//
// The kernel always allocates the lowest free descriptor number. So to keep some in
// reserve, it is enough to close any connection that gets one of the highest.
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

// Advice is the message for a connection that is refused because descriptors are short.
const Advice = "postern has too many connections open; close some, or raise ulimit -n"

var ceiling = sync.OnceValue(func() uintptr {
	limit := descriptorLimit()
	return limit - min(reserved, limit/4)
})

// Size returns how many descriptors traffic may use.
func Size() int { return int(min(ceiling(), math.MaxInt32/2)) }

// Allows reports whether traffic may keep the descriptor fd.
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

// Dialer returns a net.Dialer that fails with EMFILE instead of using a reserved descriptor.
func Dialer() *net.Dialer { return &net.Dialer{Control: check} }

func check(_, _ string, raw syscall.RawConn) (err error) {
	_ = raw.Control(func(fd uintptr) {
		if !Allows(fd) {
			err = syscall.EMFILE
		}
	})
	return err
}

// Lacking reports whether err is a temporary shortage of descriptors or kernel memory.
func Lacking(err error) bool {
	errno, _ := errors.AsType[syscall.Errno](err)
	return errno == syscall.EMFILE || errno == platform.EMFILE || errno == syscall.ENFILE || errno == platform.ENOBUFS || errno == syscall.ENOMEM
}

// A Listener closes each connection that gets a reserved descriptor.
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
