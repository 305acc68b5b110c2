//go:build linux

// Package databases tests log-ins to PostgreSQL, MySQL and Redis, with real servers and clients.
package databases

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/postern/postern/internal/test/e2e"
)

func TestMain(m *testing.M) {
	if filepath.Base(os.Args[0]) == "pgx" {
		pgxMain()
		return
	}
	e2e.Main(m)
}
