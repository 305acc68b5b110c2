//go:build linux

// Package sandbox tests what a confined process can do: sockets, signals, terminals, ports,
// resource limits, command rules, the Landlock posture, attach and doctor.
package sandbox

import (
	"testing"

	"github.com/postern/postern/internal/test/e2e"
)

func TestMain(m *testing.M) { e2e.Main(m, "python3") }
