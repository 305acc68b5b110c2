//go:build linux

package policy

import (
	"testing"

	"github.com/postern/postern/internal/test/e2e"
)

func TestAnEditThatFailsLeavesThePolicyTrusted(t *testing.T) {
	t.Parallel()
	for _, disk := range []string{"~/.local/state", "~/code/app"} {
		t.Run(disk, func(t *testing.T) {
			t.Parallel()
			w := e2e.NewWorld(t, false)
			fill := w.TmpfsAt(disk)
			free := fill()
			for _, args := range [][]string{{"init"}, {"allow", "--project", "docs.test"}} {
				w.Postern(args...).Exits(1).Says("no space left")
				w.Outside("ls -A").Omits("postern.hcl", ".new")
			}
			free()

			w.Postern("allow", "--project", "docs.test").Succeeds()
			before := w.Read("postern.hcl")
			free = fill()
			for _, command := range []string{"allow", "deny"} {
				w.Postern(command, "--project", "other.test").Exits(1).Says("postern.hcl was not changed", "no space left")
				w.Outside("cat postern.hcl; echo .").Prints(before + ".")
			}
			free()
			w.Inside("curl -sS https://docs.test/; curl -s https://other.test/").Prints("hello from docs.test")

			w.Postern("allow", "--project", "other.test").Succeeds()
			w.Inside("curl -sS https://other.test/").Prints("hello from other.test")
		})
	}
}

func TestAFailedEditLeavesTheUsersTrustedPolicyAlone(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	fill := w.TmpfsAt("~/.local/state")
	w.Policy(allowDocs)
	w.Postern("trust", "--yes", w.Path("~/.config/postern/policy.hcl")).Succeeds()
	free := fill()
	w.Postern("deny", "--global", "docs.test").Exits(1).Says("policy.hcl was not changed")
	free()
	w.Inside("curl -sS https://docs.test/").Prints("hello from docs.test")
	w.Postern("deny", "--global", "docs.test").Succeeds()
	w.Inside("curl -sS https://docs.test/").Fails()
}
