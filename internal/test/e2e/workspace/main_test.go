//go:build linux

// Package workspace tests the project's files: git, toolchains, hidden and protected files,
// review mode and undo.
package workspace

import (
	"testing"

	"github.com/postern/postern/internal/test/e2e"
)

func TestMain(m *testing.M) { e2e.Main(m, "python3") }
