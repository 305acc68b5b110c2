// Package platform wraps the system calls that differ between Linux, macOS and Windows. On Linux each
// function is the plain system call.
//
// syscall.O_NONBLOCK and syscall.O_NOCTTY need no help: Windows ignores them.
package platform

import (
	"errors"
	"net"
	"os/exec"
	"syscall"
)

// ErrLocked is what TryLock returns if another has the lock.
var ErrLocked = errors.New("the file is locked")

func attributes(cmd *exec.Cmd) *syscall.SysProcAttr {
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = new(syscall.SysProcAttr)
	}
	return cmd.SysProcAttr
}

// A Stamp is metadata that changes whenever its file does. Times are in nanoseconds since 1970.
type Stamp struct {
	Inode    uint64
	Size     int64
	Modified int64
	Changed  int64 // of the content or the attributes
}

// A Peer is the process at the other end of a Unix socket.
type Peer struct {
	PID      int
	UID      int  // -1 on Windows, whose users have no numbers
	SameUser bool // as this process
}

// PeerOf asks the kernel for the peer of a Unix socket. known is false for any other connection, or if the
// kernel doesn't say.
func PeerOf(c net.Conn) (p Peer, known bool) {
	socket, ok := c.(syscall.Conn)
	if !ok || c.LocalAddr() == nil || c.LocalAddr().Network() != "unix" {
		return Peer{}, false
	}
	if raw, err := socket.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { p, known = peerOf(fd) })
	}
	return p, known
}
