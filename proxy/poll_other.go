//go:build !linux

package proxy

import (
	"syscall"

	"github.com/postern/postern/internal/util/platform"
)

// hungUp can't be told from a half-close here, so it is left to the next write to find.
func hungUp(syscall.Conn) bool { return false }

// doneSending reports whether the peer's end has arrived.
func doneSending(c syscall.Conn) bool { return poll(c, platform.Broken) }
