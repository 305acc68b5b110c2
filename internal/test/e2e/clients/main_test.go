//go:build linux

// Package clients tests real HTTP clients, runtimes and package managers, with the presets and
// trust stores that they need.
package clients

import (
	"testing"

	"github.com/postern/postern/internal/test/e2e"
)

func TestMain(m *testing.M) { e2e.Main(m, "python3") }
