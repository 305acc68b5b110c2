//go:build linux

// Package tokens tests OAuth tokens and cookies, and the gateway replicas that share them through
// PostgreSQL, also on Kubernetes.
package tokens

import (
	"testing"

	"github.com/postern/postern/internal/test/e2e"
)

func TestMain(m *testing.M) { e2e.Main(m, "python3") }
