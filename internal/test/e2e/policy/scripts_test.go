//go:build linux

package policy

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/postern/postern/internal/test/e2e"
	"github.com/postern/postern/internal/test/testnet"
)

// TestScripts runs the stories in testdata. Each starts in $WORK/home/app.
func TestScripts(t *testing.T) {
	t.Parallel()
	testnet.Require(t)
	testscript.Run(t, testscript.Params{
		Dir: "testdata",
		Setup: func(env *testscript.Env) error {
			env.Cd = filepath.Join(env.WorkDir, "home", "app")
			env.Setenv("HOME", filepath.Dir(env.Cd))
			env.Setenv("PATH", filepath.Dir(e2e.Binary())+":"+e2e.SystemPath)
			return os.MkdirAll(env.Cd, 0o755)
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){"exits": exits},
	})
}

// exits is "exits STATUS PROGRAM [ARG]...".
func exits(ts *testscript.TestScript, _ bool, args []string) {
	status := 0
	err := ts.Exec(args[1], args[2:]...)
	if e, ok := errors.AsType[*exec.ExitError](err); ok {
		status, err = e.ExitCode(), nil
	}
	if ts.Check(err); strconv.Itoa(status) != args[0] {
		ts.Fatalf("got status %d, want %s", status, args[0])
	}
}
