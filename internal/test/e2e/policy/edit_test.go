//go:build linux

package e2e

import (
	"os"
	"testing"

	"golang.org/x/sys/unix"
)

// tmpfsAt mounts a small file system at dir, and returns a function that fills it.
func (w *world) tmpfsAt(dir string) (fill func() (free func())) {
	w.Helper()
	w.write(dir+"/filler", "")
	w.must(unix.Mount("tmpfs", w.path(dir), "tmpfs", 0, "size=256k,mode=777"))
	w.Cleanup(func() { _ = unix.Unmount(w.path(dir), unix.MNT_DETACH) })
	return func() func() {
		filler := w.path(dir + "/filler")
		if os.WriteFile(filler, make([]byte, 512<<10), 0o600) == nil {
			w.Fatal("the disk is not full")
		}
		return func() { w.must(os.Remove(filler)) }
	}
}

func TestAnEditThatFailsLeavesThePolicyTrusted(t *testing.T) {
	t.Parallel()
	for _, disk := range []string{"~/.local/state", "~/code/app"} {
		t.Run(disk, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, false)
			fill := w.tmpfsAt(disk)
			free := fill()
			for _, args := range [][]string{{"init"}, {"allow", "--project", "docs.test"}} {
				w.postern(args...).exits(1).says("no space left")
				w.outside("ls -A").omits("postern.hcl", ".new")
			}
			free()

			w.postern("allow", "--project", "docs.test").succeeds()
			before := w.read("postern.hcl")
			free = fill()
			for _, command := range []string{"allow", "deny"} {
				w.postern(command, "--project", "other.test").exits(1).says("postern.hcl was not changed", "no space left")
				w.outside("cat postern.hcl; echo .").prints(before + ".")
			}
			free()
			w.inside("curl -sS https://docs.test/; curl -s https://other.test/").prints("hello from docs.test")

			w.postern("allow", "--project", "other.test").succeeds()
			w.inside("curl -sS https://other.test/").prints("hello from other.test")
		})
	}
}

func TestAFailedEditLeavesTheUsersTrustedPolicyAlone(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	fill := w.tmpfsAt("~/.local/state")
	w.policy(allowDocs)
	w.postern("trust", "--yes", w.path("~/.config/postern/policy.hcl")).succeeds()
	free := fill()
	w.postern("deny", "--global", "docs.test").exits(1).says("policy.hcl was not changed")
	free()
	w.inside("curl -sS https://docs.test/").prints("hello from docs.test")
	w.postern("deny", "--global", "docs.test").succeeds()
	w.inside("curl -sS https://docs.test/").fails()
}
