//go:build linux

// Package agents tests real coding agents: their settings, their hooks and the capture of their
// logins.
package agents

import (
	"testing"

	"github.com/postern/postern/internal/test/e2e"
)

func TestMain(m *testing.M) { e2e.Main(m, "python3") }
