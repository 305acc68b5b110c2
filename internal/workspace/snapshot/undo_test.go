//go:build linux

package snapshot

import (
	"errors"
	"strings"
	"testing"
)

const collect = "; git reflog expire --expire=now --all; git gc -q --prune=now"

func TestUndoRestoresWhatWasDestroyed(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		name, script string
		outcome      Outcome
	}{
		{"the repository", "rm -rf .git", Deleted},
		{"all but the settings", "mv .git/config .; rm -rf .git/*; mv config .git", Deleted},
		{"the objects", "rm -rf .git/objects/*", Lost},
		{"branches, tags and the stash", "git stash clear; git branch -qD topic; git tag -d v1; git reset -q --hard HEAD~2" + collect, Lost},
		{"an older stash entry", "git stash drop -q stash@{1}" + collect, Lost},
		{"the reflogs", "true" + collect, Lost},
		{"objects in place", `for f in $(find .git/objects -type f); do chmod u+w $f; : >$f; done; git tag -d v1 || touch .git/objects`, Lost},
	} {
		for name, prepare := range map[string]string{"loose": "true", "packed": "git gc -q"} {
			t.Run(c.name+", "+name, func(t *testing.T) {
				eachFormat(t, func(f *fixture) {
					f.sh(prepare)
					f.recovers(c.script, c.outcome)
				})
			})
		}
	}
}

func TestUndoLosesNothing(t *testing.T) {
	eachFormat(t, func(f *fixture) {
		f.run(`git stash clear; git reset -q --hard HEAD~; git commit -q --allow-empty -m agent
			git branch -qD topic; git branch topic/new; echo c >>one; git stash -qm third`, Rewritten)
		f.sh("git commit -q --allow-empty -m user; echo staged >new; git add new; echo edited >>two")
		const files = "cat one two new; ls; git ls-files -s"
		before := f.sh(files)
		if !f.undo("move branch main back", "(user), which is kept as refs/before-undo/", "restore branch topic as branch topic-run001").MovesCheckout() {
			f.Error("the plan does not say that it moves the branch that is checked out")
		}
		f.prints("git stash list --format=%gs", "On main: third\nOn main: second\nOn main: first")
		f.sh("true" + collect)
		f.prints("git for-each-ref --format='%(refname:short) %(subject)' refs/heads", "main three\ntopic-run001 unpushed\ntopic/new agent")
		f.prints("git log -2 --format=%s --glob=refs/before-undo", "user\nagent")
		f.prints(files, before)
	})
}

func TestNamesThatAreNotUTF8(t *testing.T) {
	eachFormat(t, func(f *fixture) {
		f.sh(`git branch "$(printf 'caf\351"')"; echo c >>one; git stash -qm "$(printf 'tab\t\351')"`)
		f.recovers("rm -rf .git", Deleted)
	})
}

func TestTheIndexAndHeadOfADeletedRepository(t *testing.T) {
	eachFormat(t, func(f *fixture) {
		f.sh("git switch -q --detach; git commit -q --allow-empty -m detached")
		f.recovers("rm -rf .git; echo edited >>one", Deleted, "rebuild index")
		f.prints("git log -1 --format=%s%d; git status --porcelain", "detached (HEAD)\n M one")
	})
}

func TestAnAbandonedDetachedHeadGetsABranch(t *testing.T) {
	eachFormat(t, func(f *fixture) {
		f.sh("git stash clear; git switch -q --detach; git commit -q --allow-empty -m detached")
		f.run("git switch -q main"+collect, Lost)
		f.undo("restore HEAD as branch detached-")
		f.prints("git branch --show-current; git log -1 --format=%s --branches='detached-*'", "main\ndetached")
	})
}

func TestSettingsThatCouldRunAProgramStayOut(t *testing.T) {
	t.Parallel()
	for _, script := range []string{"rm -rf .git", "rm -rf .git; git init -qb other"} {
		f := newFixture(t, "")
		f.sh(`git remote add origin https://git.test/repo.git; git config remote.origin.uploadpack 'touch ran'; git config core.fsmonitor 'touch ran'
			git update-ref refs/remotes/origin/main HEAD; git symbolic-ref refs/remotes/origin/HEAD refs/remotes/origin/main
			printf '#!/bin/sh\ntouch ran' >.git/hooks/reference-transaction; chmod +x .git/hooks/reference-transaction`)
		r := f.begin()
		f.sh(script)
		r.End()
		f.undo("remote.*.uploadpack", "2 other refs")
		f.prints("git remote get-url origin; git branch --show-current; git rev-parse --abbrev-ref origin/HEAD; git status --porcelain; git branch x",
			"https://git.test/repo.git\nmain\norigin/main")
		f.sh("test ! -e ran && ! grep touch .git/config")
	}
}

func TestSubmodulesAndLinkedWorktrees(t *testing.T) {
	eachFormat(t, func(f *fixture) {
		f.sh(`git clone -q . ../lib; git submodule -q add "$PWD/../lib" deps/lib; git -C deps/lib commit -q --allow-empty -m inner; git commit -qam lib
			git worktree add -q --detach ../linked; git -C ../linked commit -q --allow-empty -m linked
			git worktree add -q --detach ../gone; rm -rf ../gone`)
		f.recovers("rm -rf .git", Deleted)
		f.prints("for d in deps/lib ../linked; do git -C $d log -1 --format=%s; git -C $d status --porcelain; done; ls .git/worktrees", "inner\nlinked\nlinked")
		f.run("git -C deps/lib reset -q --hard HEAD~", Rewritten)
		f.undo("in lib:")
		f.prints("git -C deps/lib log -1 --format=%s", "inner")
	})
}

func TestClonesThatLackObjects(t *testing.T) {
	t.Parallel()
	for _, flags := range []string{"--depth=1", "--filter=blob:none"} {
		f := newFixture(t, "")
		f.sh(`git config uploadpack.allowFilter true; mv "$PWD" ../origin; cd ..; git clone -q ` + flags + ` "file://$PWD/origin" work
			git -C work commit -q --allow-empty -m local`)
		f.recovers("rm -rf .git", Deleted)
	}
}

func TestBorrowedObjectsAreNotBorrowedAgainUnasked(t *testing.T) {
	t.Parallel()
	f := newFixture(t, "")
	f.sh(`mv "$PWD" ../origin; cd ..; git clone -q --shared origin work; git -C work commit -q --allow-empty -m local`)
	f.recovers("git reset -q --hard HEAD~", Rewritten)
	f.run("rm -rf .git", Deleted)
	f.undo("can't restore branch main", "objects were borrowed from")
	f.sh(`test ! -e .git/objects/info/alternates; mkdir .git/objects/info; echo "$PWD/../origin/.git/objects" >.git/objects/info/alternates`)
	f.undo("restore branch main")
	f.prints("git log -1 --format=%s; git status --porcelain", "local")
}

func TestOrdinaryWorkIsNoLoss(t *testing.T) {
	eachFormat(t, func(f *fixture) {
		f.run("git status; git switch -q topic; git switch -q main; git gc -q", Unchanged)
		f.run("git commit -q --allow-empty -m a; git commit -q --allow-empty --amend -m b", Changed)
		f.run("git merge -q topic; git branch -qd topic; git branch -m renamed; echo c >>one; git stash -q", Changed)
	})
}

func TestTheRunThatIsChosen(t *testing.T) {
	t.Parallel()
	f := newFixture(t, "")
	if _, err := f.Plan(t.Context(), ""); !errors.Is(err, ErrNoSnapshot) {
		t.Errorf("with no run, got %v", err)
	}
	chooses := func(want *Recording) {
		t.Helper()
		if got := f.undo().Run.ID; got != want.ID {
			t.Errorf("undo chose %s, want %s", got, want.ID)
		}
	}
	f.run("true", Unchanged)
	f.sh("git commit -q --amend -m reworded")
	committed := f.run("git commit -q --allow-empty -m a", Changed)
	f.run("true", Unchanged)
	chooses(committed)

	first := f.run("git branch -qD topic", Rewritten)
	killed := f.begin()
	f.sh("git stash clear")
	for range maxRuns + 1 {
		f.run("true", Unchanged)
		f.run("git commit -q --allow-empty -m more", Changed)
	}
	chooses(killed)
	chooses(first)
	if p := f.plan(""); !p.IsEmpty() {
		t.Errorf("undo would go on to run %s", p.Run.ID)
	}
	if _, err := f.Plan(t.Context(), "run0"); err == nil || !strings.Contains(err.Error(), "more than one") {
		t.Errorf("with an ambiguous ID, got %v", err)
	}
}

func TestAPlanIsRefusedOnceTheRepositoryChanges(t *testing.T) {
	eachFormat(t, func(f *fixture) {
		f.run("git reset -q --hard HEAD~", Changed) // the stash still leads to that commit
		p := f.plan("")
		f.sh("git commit -q --allow-empty -m meanwhile")
		if err := p.Apply(); !errors.Is(err, errChanged) {
			f.Errorf("got %v", err)
		}
		f.prints("git log -1 --format=%s", "meanwhile")
	})
}

func TestLinksAndPipesInTheRepository(t *testing.T) {
	t.Parallel()
	f := newFixture(t, "")
	f.sh(`git init -q ../other; git -C ../other commit -q --allow-empty -m private; git -C ../other gc -q
		rmdir .git/objects/pack; ln -s "$PWD/../other/.git/objects/pack" .git/objects/pack; mkdir .git/modules; ln -s "$PWD/../other/.git" .git/modules/other
		mkdir -p .git/objects/00; mkfifo .git/packed-refs .git/shallow .git/refs/heads/pipe .git/objects/00/$(printf %038d 0) .git/objects/info/alternates
		truncate -s 100G .git/refs/heads/huge`)
	r := f.begin()
	f.sh("! ls " + f.path(poolDir) + " | grep -e pack -e 00-000")
	f.sh("rm -rf .git/refs/heads .git/objects/pack; ln -s ../hooks .git/refs/heads")
	if got := r.End(); got != Unknown && got != Lost {
		t.Errorf("the outcome is %s", got)
	}
	if err := f.plan("").Apply(); !errors.Is(err, errIrregular) {
		t.Errorf("got %v", err)
	}
	f.sh("test ! -e .git/hooks/topic; rm .git/refs/heads .git/packed-refs .git/shallow .git/objects/info/alternates")
	f.undo("restore branch topic")
	f.prints("git log -1 --format=%s topic", "unpushed")
}
