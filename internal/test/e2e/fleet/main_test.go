//go:build linux

// Package fleet tests what an administrator sets up: the admin policy and its limit block, signed
// policy bundles, and the gateway.
package fleet

import (
	"testing"

	"github.com/postern/postern/internal/test/e2e"
)

func TestMain(m *testing.M) { e2e.Main(m, "python3") }
