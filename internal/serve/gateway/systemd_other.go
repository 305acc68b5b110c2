//go:build !linux

package gateway

import "net"

// isListening takes no socket where there is no systemd.
func isListening(net.Listener) bool { return false }
