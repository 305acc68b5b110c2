//go:build linux

package e2e

import (
	"testing"

	"github.com/postern/postern/audit"
)

func TestGitMovesADirectoryUnderReview(t *testing.T) {
	eachUser(t, func(first *world) {
		for _, recorded := range []bool{false, true} {
			w := first.another(first.TB)
			w.need("git")
			if recorded {
				w.policy(`audit { record = ["exec"] }`)
			}
			w.outside(newRepository + `mkdir -p old/sub; echo run >old/sub/tool; chmod +x old/sub/tool; ln -s sub/tool old/link
				git add old; git commit -qm two`).succeeds()
			w.inside(`PATH=${PATH#*:}; git mv old new`, "--review").fails().says("Invalid cross-device link")
			w.inside(`set -e; git mv old new; git status -s; git commit -qm three`, "--review").succeeds().
				prints("R  old/link -> new/link\nR  old/sub/tool -> new/sub/tool")
			if recorded {
				w.logged(audit.Event{Kind: audit.Exec, Path: w.outside("command -v git | tr -d '\n'").stdout})
			}
			w.outside(`ls`).prints("file\nold")
			w.postern("apply").succeeds()
			w.outside(`ls -A; git status -s; test -x new/sub/tool && cat new/link`).prints(".git\nfile\nnew\nrun")
		}
	})
}

func TestGitShimLeavesADirectoryWithAHiddenFileInPlace(t *testing.T) {
	eachUser(t, func(w *world) {
		w.need("git")
		w.policy(`filesystem { hide = [".env"] }`)
		w.outside(newRepository + `mkdir old; echo a >old/a; git add old; git commit -qm two; echo KEY=value >old/.env`).succeeds()
		w.inside(`git mv old new; ls -A . old`, "--review").says("Read-only file system").prints(".:\n.git\nfile\nold\n\nold:\n.env\na")
	})
}
