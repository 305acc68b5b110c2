//go:build linux

// Package bench tests speed and endurance. It compares postern with other sandboxes and proxies,
// and holds the soak test. A benchmark of one feature is in that feature's area.
package bench

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/postern/postern/internal/test/e2e"
)

func TestMain(m *testing.M) {
	if filepath.Base(os.Args[0]) == "loadgen" {
		loadgen()
		return
	}
	e2e.Main(m, "python3")
}
