//go:build !linux

package gateway

import "net"

// isListening rejects every socket, because only Linux has systemd.
func isListening(net.Listener) bool { return false }
