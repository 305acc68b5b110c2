//go:build !linux

package proxy

import (
	"net"
	"syscall"

	"github.com/postern/postern/internal/util/platform"
)

// hungUp always reports false, because this system can't tell a closed peer from a half-closed one. The next
// write finds out.
func hungUp(net.Conn) bool { return false }

// doneSending reports whether the peer has closed its sending side.
func doneSending(c net.Conn) bool { return pollConn(c, platform.Broken) }

// avoidPacing does nothing, as only Linux paces packets on the loopback.
func avoidPacing(syscall.Conn) {}
