//go:build linux

package sandbox_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/postern/postern/internal/test/testnet"
)

// TestExample checks Example's output. With an Output comment, the example could not be skipped.
func TestExample(t *testing.T) {
	testnet.Require(t)
	if _, err := exec.LookPath("/usr/bin/curl"); err != nil {
		testnet.Skip(t, "curl is not installed")
	}
	out, err := os.Create(filepath.Join(t.TempDir(), "out"))
	if err != nil {
		t.Fatal(err)
	}
	defer out.Close()
	stdout := os.Stdout
	os.Stdout = out
	Example()
	os.Stdout = stdout
	if got, err := os.ReadFile(out.Name()); err != nil || string(got) != "asked for docs.example.com\n0 <nil>\n" {
		t.Errorf("it printed %q, %v", got, err)
	}
}
