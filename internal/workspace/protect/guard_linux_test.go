package protect

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/workspace/changeset"
	"github.com/postern/postern/internal/workspace/privatecopy"
	"github.com/postern/postern/sandbox"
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

// An endedSandbox has lost its last process, which the Guard has yet to learn.
type endedSandbox struct{ Sandbox }

func (endedSandbox) SetShadows([]sandbox.Shadow) error { return unix.EPIPE }

func (endedSandbox) Activity() (string, bool) { return "", false }

func TestAFileMovedAsideAsTheSandboxEndsIsInTheNextRunsCopy(t *testing.T) {
	scope, host := Scope{Run: "first", Roots: []string{t.TempDir()}, CanMount: true}, Host{
		State: t.TempDir(), Ledger: t.TempDir(), Tell: func(string) {}, Log: func(audit.Event) {},
	}
	g, err := Begin(scope, host)
	if err != nil {
		t.Fatal(err)
	}
	w := &walker{Guard: g, t: t}
	w.box, w.phase = endedSandbox{}, following
	w.write(".cursor/mcp.json")
	time.Sleep(privatecopy.QuietTime)
	if err := errors.Join(w.sweepAll(), w.judgeAll()); err != nil || exists(w.path(".cursor/mcp.json")) {
		t.Fatalf("the file was not moved aside: %v", err)
	}
	w.phase = ending
	if err := w.finish(); err != nil {
		t.Fatal(err)
	}

	scope.Run = "next"
	if g, err = Begin(scope, host); err != nil {
		t.Fatal(err)
	}
	defer g.Abandon()
	source := g.covers[changeset.Place{Path: ".cursor"}].copy.Source()
	if text, err := os.ReadFile(filepath.Join(privatecopy.Dir(host.State), source, "mcp.json")); string(text) != "text" {
		t.Errorf("the copy has %q, %v", text, err)
	}
}

func TestAMaskThatFailsStopsOnlyASandboxThatGoesOn(t *testing.T) {
	for _, hasEnded := range []bool{true, false} {
		var stopped error
		g, err := Begin(Scope{Run: "run", Roots: []string{t.TempDir()}, CanMount: true}, Host{
			State: t.TempDir(), Masked: func([]string) error { return nil }, Stop: func(err error) { stopped = err },
		})
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(g.Abandon)
		if g.box, g.phase, g.stop = (endedSandbox{}), following, make(chan struct{}); hasEnded {
			close(g.stop)
		}
		if err := errors.Join(os.WriteFile(filepath.Join(g.Roots[0], ".env"), []byte("TOKEN=made-up-0123456789\n"), 0o600), g.sweepAll()); err != nil {
			t.Fatal(err)
		}
		if g.maskNew(); (stopped == nil) != hasEnded {
			t.Errorf("ended is %v, and the sandbox was stopped with %v", hasEnded, stopped)
		}
	}
}
