//go:build linux

// Package databases tests log-ins to PostgreSQL, MySQL and Redis, with real servers and clients.
package databases

import (
	"testing"

	"github.com/postern/postern/internal/test/e2e"
)

func TestMain(m *testing.M) { e2e.Main(m) }
