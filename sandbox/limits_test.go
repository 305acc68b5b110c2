//go:build linux

package sandbox

import (
	"os"
	"strings"
	"testing"

	"github.com/postern/postern/internal/test/testnet"
)

// A plain file takes the place of cgroup.procs, and the first thing the command does is read it.
func TestCommandJoinsItsCgroupBeforeItRunsOrDoesNotRun(t *testing.T) {
	testnet.Require(t)
	for _, access := range []int{os.O_WRONLY, os.O_RDONLY} {
		dir := t.TempDir()
		procs, err := os.OpenFile(dir+"/cgroup.procs", os.O_CREATE|access, 0o600)
		if err != nil {
			t.Fatal(err)
		}
		defer procs.Close()
		box, err := New(os.Stdin, os.Stdout, os.Stderr)
		if err != nil {
			t.Fatal(err)
		}
		defer box.Close()
		if _, err := box.Build(Layout{Write: []string{dir}}); err != nil {
			t.Fatal(err)
		}
		status, err := box.Run(Command{
			Args: []string{"/bin/sh", "-c", `read pid <cgroup.procs; >ran; test "$pid" = $$`}, Dir: dir, Limits: Limits{Cgroup: procs},
		})
		_, notRun := os.Stat(dir + "/ran")
		if access == os.O_WRONLY && (status != 0 || err != nil || notRun != nil) {
			t.Errorf("status %d, error %v, %v", status, err, notRun)
		} else if access == os.O_RDONLY && (err == nil || !strings.Contains(err.Error(), "join its cgroup") || notRun == nil) {
			t.Errorf("with a cgroup that can't be joined: error %v, %v", err, notRun)
		}
	}
}
