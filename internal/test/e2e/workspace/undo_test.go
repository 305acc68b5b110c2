//go:build linux

package workspace

import (
	"regexp"
	"testing"

	"github.com/postern/postern/internal/test/e2e"
)

// unpushedWork makes two commits on main, a branch with another, a tag and two stash entries.
const unpushedWork = `commit() { echo "$1" >"$1"; git add "$1"; git commit -qm "$1"; }
	commit one; commit two; git tag v1; git switch -qc topic; commit unpushed; git switch -q -
	echo a >>one; git stash -qm first; echo b >>two; git stash -qm second`

const (
	// listHistory fails unless the repository is sound.
	listHistory = `git fsck --full >/dev/null 2>&1 && git for-each-ref refs/heads refs/tags && git stash list --format='%H %gs'`
	// dropHistory leaves no trace of what it drops.
	dropHistory = `git stash clear; git tag -d v1; git branch -D topic; git reset --hard HEAD~; git reflog expire --expire=now --all; git gc -q --prune=now`
)

// withUnpushedWork makes the workspace a repository, and returns its history.
func withUnpushedWork(w *e2e.World) string {
	w.Need("git")
	w.Write("~/.gitconfig", gitIdentity)
	sh(w, "git init -qb main; git remote add origin https://git.test/repo.git\n"+unpushedWork)
	return sh(w, listHistory)
}

func TestUndoAfterTheRepositoryIsDeleted(t *testing.T) {
	for name, run := range map[string]func(*e2e.World, string, ...string) e2e.Result{"full": (*e2e.World).Inside, "landlock": (*e2e.World).Landlocked} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := e2e.NewWorld(t, false)
			before := withUnpushedWork(w)
			run(w, "rm -rf .git; echo edited >>one").Succeeds().Says("the git repository was deleted during this run", "postern undo --run ")
			w.Outside("git cat-file -e topic").Fails()
			run(w, "true").Succeeds().Omits("undo")

			w.Postern("undo").Exits(1).Says("restore branch topic at ", "(unpushed)", "restore the stash entry", "nothing was changed", "--yes")
			w.Outside("git cat-file -e topic").Fails()
			w.Postern("undo", "--yes").Succeeds().Says("no file of the work tree was changed")
			w.Outside(listHistory).Prints(before)
			w.Outside("git remote get-url origin; git status --porcelain").Prints("https://git.test/repo.git\n M one")
			w.Postern("undo", "--yes").Succeeds().Says("nothing to undo")
		})
	}
}

func TestUndoAfterHistoryIsDroppedAndCollected(t *testing.T) {
	eachCheckout(t, func(w *e2e.World) {
		sh(w, "git switch -qc work\n"+unpushedWork)
		before, unpushed := sh(w, listHistory), sh(w, "git rev-parse topic")
		r := w.Inside(dropHistory).Succeeds().Says("commits from before this run have been deleted")
		w.Outside("git cat-file -e " + unpushed).Fails()
		w.Inside("git commit -q --allow-empty -m later").Succeeds().Omits("undo")
		later := sh(w, "git rev-parse HEAD")

		run := regexp.MustCompile(`undo --run (\w+)`).FindStringSubmatch(r.Stderr)
		if run == nil {
			w.Fatal("the notice names no run")
		}
		w.Postern("undo").Exits(1).Says("what run " + run[1] + " found")
		w.Postern("undo", "--run", run[1], "--yes").Succeeds().Says("move branch work back", "(later), which is kept as refs/before-undo/", "git stash")
		w.Outside(listHistory).Prints(before)
		w.Outside("git for-each-ref --format='%(objectname)' refs/before-undo; test -e two || echo untouched").Prints(later + "\nuntouched")
		w.Outside("git stash -q; cat two; git status --porcelain").Prints("two")
	})
}

func TestUndoAfterObjectsAreOverwrittenInAKilledRun(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	before := withUnpushedWork(w)
	p := w.Start(w.Sandboxed(`for f in $(find .git/objects -type f); do chmod u+w $f; : >$f; done; echo done; read _`))
	p.Expect("done")
	w.Must(p.Cmd.Process.Kill())
	p.Wait()
	w.Outside(listHistory).Fails()
	w.Inside("true").Succeeds()
	w.Postern("undo", "--yes").Succeeds().Says("missing or damaged")
	w.Outside(listHistory).Prints(before)
}

func TestOrdinaryGitWorkGetsNoUndoNotice(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	withUnpushedWork(w)
	w.Postern("undo").Exits(1).Says("there is no snapshot")
	w.Inside(`git commit -q --allow-empty -m a; git commit -q --allow-empty --amend -m b; git switch -q topic; git gc -q`).Succeeds().Omits("postern:")
	w.Inside(`git commit -q --allow-empty --amend -m rewritten; git stash drop -q`).Succeeds().Omits("postern:")
	w.Postern("undo").Says("move branch topic back", "restore the stash entry")
}

func TestUndoAsksAtATerminalAndEscapesTheSandboxsText(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	withUnpushedWork(w)
	w.Inside(`git commit -q --allow-empty -m "$(printf 'red \033[31m')"; git branch "$(printf 'turn\342\200\256')"`).Succeeds()
	w.Inside("rm -rf .git/refs/heads/*; postern undo --yes").Fails().Says("run it outside")
	w.Postern("undo").Says(`red \x1b[31m`, `turn\u202e`).Omits("\x1b", "\u202e")
	for _, c := range []struct {
		keys, says string
		status     int
	}{{"\n", "nothing was changed", 1}, {"y\n", "restored;", 0}} {
		term := w.OnTerminal(w.Command(e2e.Binary(), "undo"))
		term.Await("[y/N]")
		term.Press(c.keys)
		term.Await(c.says)
		w.Outside("git rev-parse -q --verify topic").Exits(c.status)
	}
}

func TestUndoRunsNoProgramOfTheWorkspace(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	withUnpushedWork(w)
	sh(w, `mkdir bin; printf '#!/bin/sh\ntouch ~/ran\n' >bin/git; chmod +x bin/git; cp bin/git .git/hooks/reference-transaction
		git config core.fsmonitor "$PWD/bin/git"`)
	w.Env = append(w.Env, "PATH="+w.Path("bin")+":"+e2e.SystemPath)
	w.Inside("rm -r .git/refs/heads/topic .git/index").Succeeds()
	w.Postern("undo", "--yes").Succeeds().Says("restore branch topic", "rebuild index")
	w.Outside("test -e ~/ran").Fails()
	w.Outside("PATH=" + e2e.SystemPath + " git branch control; test -e ~/ran").Succeeds()
}
