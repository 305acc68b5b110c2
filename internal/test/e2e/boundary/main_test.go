//go:build linux

// Package boundary tests postern's main job: confine a command, allow and block hosts, add a key
// that the command never sees, and log each decision. It is the only area that make test runs, so
// its tests must be quick and may need only curl, git and the base system.
package boundary

import (
	"testing"

	"github.com/postern/postern/internal/test/e2e"
)

func TestMain(m *testing.M) { e2e.Main(m) }
