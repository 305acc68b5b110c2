//go:build linux

// Package network tests the proxy and the DNS filter: tunnels, inspection, WebSockets, SOCKS,
// redirects, upstream proxies and network faults.
package network

import (
	"testing"

	"github.com/postern/postern/internal/test/e2e"
)

func TestMain(m *testing.M) { e2e.Main(m, "python3") }
