package protect

import (
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/workspace/privatecopy"
)

func TestAFailedBeginLeavesStandardInputOpen(t *testing.T) {
	state := t.TempDir()
	// A file is where the directory of the private copies must be.
	if err := os.WriteFile(privatecopy.Dir(state), nil, 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := Begin(Scope{Run: "run", Roots: []string{t.TempDir()}, CanMount: true}, Host{State: state}); err == nil {
		t.Fatal("Begin succeeded with no place for the copies")
	}
	if _, err := unix.FcntlInt(0, unix.F_GETFD, 0); err != nil {
		t.Errorf("standard input: %v", err)
	}
}
