//go:build linux

package e2e

import (
	"regexp"
	"testing"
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
func (w *world) withUnpushedWork() string {
	w.need("git")
	w.write("~/.gitconfig", gitIdentity)
	w.sh("git init -qb main; git remote add origin https://git.test/repo.git\n" + unpushedWork)
	return w.sh(listHistory)
}

func TestUndoAfterTheRepositoryIsDeleted(t *testing.T) {
	for name, run := range map[string]func(*world, string, ...string) result{"full": (*world).inside, "landlock": (*world).landlocked} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, false)
			before := w.withUnpushedWork()
			run(w, "rm -rf .git; echo edited >>one").succeeds().says("the git repository was deleted during this run", "postern undo --run ")
			w.outside("git cat-file -e topic").fails()
			run(w, "true").succeeds().omits("undo")

			w.postern("undo").exits(1).says("restore branch topic at ", "(unpushed)", "restore the stash entry", "nothing was changed", "--yes")
			w.outside("git cat-file -e topic").fails()
			w.postern("undo", "--yes").succeeds().says("no file of the work tree was changed")
			w.outside(listHistory).prints(before)
			w.outside("git remote get-url origin; git status --porcelain").prints("https://git.test/repo.git\n M one")
			w.postern("undo", "--yes").succeeds().says("nothing to undo")
		})
	}
}

func TestUndoAfterHistoryIsDroppedAndCollected(t *testing.T) {
	eachCheckout(t, func(w *world) {
		w.sh("git switch -qc work\n" + unpushedWork)
		before, unpushed := w.sh(listHistory), w.sh("git rev-parse topic")
		r := w.inside(dropHistory).succeeds().says("commits from before this run have been deleted")
		w.outside("git cat-file -e " + unpushed).fails()
		w.inside("git commit -q --allow-empty -m later").succeeds().omits("undo")
		later := w.sh("git rev-parse HEAD")

		run := regexp.MustCompile(`undo --run (\w+)`).FindStringSubmatch(r.stderr)
		if run == nil {
			w.Fatal("the notice names no run")
		}
		w.postern("undo").exits(1).says("what run " + run[1] + " found")
		w.postern("undo", "--run", run[1], "--yes").succeeds().says("move branch work back", "(later), which is kept as refs/before-undo/", "git stash")
		w.outside(listHistory).prints(before)
		w.outside("git for-each-ref --format='%(objectname)' refs/before-undo; test -e two || echo untouched").prints(later + "\nuntouched")
		w.outside("git stash -q; cat two; git status --porcelain").prints("two")
	})
}

func TestUndoAfterObjectsAreOverwrittenInAKilledRun(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	before := w.withUnpushedWork()
	p := w.start(w.sandboxed(`for f in $(find .git/objects -type f); do chmod u+w $f; : >$f; done; echo done; read _`))
	p.expect("done")
	w.must(p.cmd.Process.Kill())
	p.wait()
	w.outside(listHistory).fails()
	w.inside("true").succeeds()
	w.postern("undo", "--yes").succeeds().says("missing or damaged")
	w.outside(listHistory).prints(before)
}

func TestOrdinaryGitWorkGetsNoUndoNotice(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	w.withUnpushedWork()
	w.postern("undo").exits(1).says("there is no snapshot")
	w.inside(`git commit -q --allow-empty -m a; git commit -q --allow-empty --amend -m b; git switch -q topic; git gc -q`).succeeds().omits("postern:")
	w.inside(`git commit -q --allow-empty --amend -m rewritten; git stash drop -q`).succeeds().omits("postern:")
	w.postern("undo").says("move branch topic back", "restore the stash entry")
}

func TestUndoAsksAtATerminalAndEscapesTheSandboxsText(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	w.withUnpushedWork()
	w.inside(`git commit -q --allow-empty -m "$(printf 'red \033[31m')"; git branch "$(printf 'turn\342\200\256')"`).succeeds()
	w.inside("rm -rf .git/refs/heads/*; postern undo --yes").fails().says("run it outside")
	w.postern("undo").says(`red \x1b[31m`, `turn\u202e`).omits("\x1b", "\u202e")
	for _, c := range []struct {
		keys, says string
		status     int
	}{{"\n", "nothing was changed", 1}, {"y\n", "restored;", 0}} {
		term := w.onTerminal(w.command(binary(), "undo"))
		term.await("[y/N]")
		term.press(c.keys)
		term.await(c.says)
		w.outside("git rev-parse -q --verify topic").exits(c.status)
	}
}

func TestUndoRunsNoProgramOfTheWorkspace(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	w.withUnpushedWork()
	w.sh(`mkdir bin; printf '#!/bin/sh\ntouch ~/ran\n' >bin/git; chmod +x bin/git; cp bin/git .git/hooks/reference-transaction
		git config core.fsmonitor "$PWD/bin/git"`)
	w.env = append(w.env, "PATH="+w.path("bin")+":"+systemPath)
	w.inside("rm -r .git/refs/heads/topic .git/index").succeeds()
	w.postern("undo", "--yes").succeeds().says("restore branch topic", "rebuild index")
	w.outside("test -e ~/ran").fails()
	w.outside("PATH=" + systemPath + " git branch control; test -e ~/ran").succeeds()
}
