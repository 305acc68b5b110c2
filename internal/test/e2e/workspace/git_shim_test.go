//go:build linux

package workspace

import (
	"testing"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/test/e2e"
)

func TestGitMovesADirectoryUnderReview(t *testing.T) {
	e2e.EachUser(t, func(first *e2e.World) {
		for _, recorded := range []bool{false, true} {
			w := anotherWorkspace(first, first.TB)
			w.Need("git")
			if recorded {
				w.Policy(`audit { record = ["exec"] }`)
			}
			w.Outside(newRepository + `mkdir -p old/sub; echo run >old/sub/tool; chmod +x old/sub/tool; ln -s sub/tool old/link
				git add old; git commit -qm two`).Succeeds()
			w.Inside(`PATH=${PATH#*:}; git mv old new`, "--review").Fails().Says("Invalid cross-device link")
			w.Inside(`set -e; git mv old new; git status -s; git commit -qm three`, "--review").Succeeds().
				Prints("R  old/link -> new/link\nR  old/sub/tool -> new/sub/tool")
			if recorded {
				w.WantLogged(audit.Event{Kind: audit.Exec, Path: w.Outside("command -v git | tr -d '\n'").Stdout})
			}
			w.Outside(`ls`).Prints("file\nold")
			w.Postern("apply").Succeeds()
			w.Outside(`ls -A; git status -s; test -x new/sub/tool && cat new/link`).Prints(".git\nfile\nnew\nrun")
		}
	})
}

func TestGitShimLeavesADirectoryWithAHiddenFileInPlace(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		w.Need("git")
		w.Policy(`filesystem { hide = [".env"] }`)
		w.Outside(newRepository + `mkdir old; echo a >old/a; git add old; git commit -qm two; echo KEY=value >old/.env`).Succeeds()
		w.Inside(`git mv old new; ls -A . old`, "--review").Says("Read-only file system").Prints(".:\n.git\nfile\nold\n\nold:\n.env\na")
	})
}
