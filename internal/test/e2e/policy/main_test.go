//go:build linux

// Package policy tests the commands that write, check and trust a policy, reloads, and approvals.
package policy

import (
	"testing"

	"github.com/postern/postern/internal/test/e2e"
)

func TestMain(m *testing.M) { e2e.Main(m, "python3") }
