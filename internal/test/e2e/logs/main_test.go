//go:build linux

// Package logs tests the audit log and its readers: log, runs, export, the web page, and the
// remedies that they offer.
package logs

import (
	"testing"

	"github.com/postern/postern/internal/test/e2e"
)

func TestMain(m *testing.M) { e2e.Main(m, "python3") }
