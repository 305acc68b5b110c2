//go:build linux

package workspace

import (
	"cmp"
	"strings"
	"testing"

	"github.com/postern/postern/internal/test/e2e"
)

// gitStory is a repository with two commits and a remote, in which save FILE commits a new line.
const (
	save     = `save() { echo "$1" >>"$1"; git add "$1"; git commit -qm "$1"; }; `
	gitStory = "set -e; " + save + newRepository + `save two; git branch old HEAD~; git clone -q --bare . ../origin; git remote add origin ../origin; git fetch -q origin
`
	// teammate pushes a commit to the remote.
	teammate = `git clone -q ../origin ../mate; (cd ../mate; save mate; git push -q); `
	// subjects lists the commits that a branch has after the story's, in order of name.
	subjects = `subjects() { git log --no-merges --format=%s "$1" -- | grep -vxE 'one|two' | sort | xargs; }; `
)

// A gitCase is what the host does besides a run under review, and what apply makes of the two.
type gitCase struct {
	name, before, run, host string
	says                    string
	status                  string // of git status -sb afterwards
	probe, prints           string
}

var gitCases = []gitCase{
	{name: "same branch", host: `save host`, says: "a merge commit joins them", status: "## main", probe: `subjects main; git log -1 --format=%an`, prints: "agent host\nTest"},
	{
		name: "linear afterwards", host: `save host; git tag mine`, says: "for a linear history: git rebase ", status: "## main",
		probe: `git rebase -q mine; git log --format=%s | xargs`, prints: "agent host two one",
	},
	{
		name: "host on another branch and back", host: `git switch -qc side; save host; git switch -q main`,
		status: "## main", probe: `subjects main; subjects side`, prints: "agent\nhost",
	},
	{
		name: "host stays on another branch", host: `git switch -qc side; save host`, says: "to go there: git switch main",
		status: "## side\nA  agent", probe: `git switch -q main; git status -s; subjects main; subjects side`, prints: "agent\nhost",
	},
	{
		name: "run on a new branch", run: `git switch -qc feat/x; save agent`, host: `save host`, says: "to go there: git switch feat/x",
		status: "## main\nA  agent", probe: `git switch -q feat/x; git status -s; subjects main; subjects feat/x`, prints: "host\nagent",
	},
	{name: "run on a new branch, host fetches", run: `git switch -qc feat; save agent`, host: teammate + `git fetch -q`, status: "## feat", probe: `subjects origin/main`, prints: "mate"},
	{
		name: "run on an older branch", run: `git switch -q old; save agent`, host: `save host`, says: "you are now on old",
		status: "## old\nA  host", probe: `subjects main; subjects old`, prints: "host\nagent",
	},
	{name: "run on no branch", run: `git switch -q --detach; save agent`, host: `save host`, says: "it was on no branch", status: "## main\nA  agent", probe: `subjects --all`, prints: "agent host"},
	{name: "both on no branch", before: `git switch -q --detach`, host: `save host`, status: "## HEAD (no branch)", probe: `subjects HEAD`, prints: "agent host"},
	{name: "host stages", host: `echo x >>two; git add two`, status: "## main\nM  two", probe: `subjects main`, prints: "agent"},
	{name: "host looks", host: `touch -d 2001-01-01 two; git status`, status: "## main", probe: `git reflog -1 --format=%gs`, prints: "commit: agent"},
	{name: "run only stages", run: `echo x >>file; git add file; git rm -q two`, host: `save host`, status: "## main\nM  file\nD  two", probe: `subjects main`, prints: "host"},
	{name: "run leaves more", run: `save agent; echo x >>file; echo y >new; git add new`, host: `save host`, status: "## main\n M file\nA  new"},
	{name: "host pulls", host: teammate + `git pull -q origin main`, status: "## main", probe: `subjects main`, prints: "agent mate"},
	{name: "host stashes", host: `echo x >>two; git stash -q`, status: "## main", probe: `git stash pop -q; git status -s; subjects main`, prints: "M two\nagent"},
	{
		name: "both stash", run: `echo r >r; git stash -qu -m run; save agent`, host: `echo x >>two; git stash -q -m host`, says: "from stash@{1}",
		status: "## main", probe: `git stash list --format=%s; git stash pop -q; git stash pop >/dev/null; git status -s`, prints: "On main: host\nOn main: run\n M two\n?? r",
	},
	{name: "host collects garbage", host: `git gc -q --prune=now`, status: "## main", probe: `subjects main`, prints: "agent"},
	{name: "host commits and packs a packed branch", before: `git gc -q`, host: `save host; git gc -q --prune=now`, status: "## main", probe: `subjects main`, prints: "agent host"},
	{name: "run collects garbage", run: `save agent; git gc -q --prune=now`, host: `save host`, status: "## main", probe: `subjects main`, prints: "agent host"},
	{name: "both collect garbage", run: `save agent; git gc -q --prune=now`, host: `save host; git gc -q --prune=now`, status: "## main", probe: `subjects main`, prints: "agent host"},
	{
		name: "host amends", host: `echo x >>two; git commit -qa --amend -m amended`, says: "rebased onto it",
		status: "## main", probe: `git log --format=%s | xargs`, prints: "agent amended one",
	},
	{name: "host drops a commit", host: `git reset -q --hard HEAD~`, says: "rebased onto it", status: "## main", probe: `git log --format=%s | xargs; ls`, prints: "agent one\nagent\nfile"},
	{name: "run amends", run: `echo x >>two; git commit -qa --amend -m amended`, host: `save host`, status: "## main", probe: `subjects main; git show HEAD:two`, prints: "amended host\ntwo\nx"},
	{
		name: "both commit an earlier edit", before: `echo mine >>file`, run: `echo run >>file; git commit -qam agent`, host: `git commit -qam host`,
		says: "both sides committed or staged file", status: "## main", probe: `subjects main; git show HEAD:file | xargs`, prints: "agent host\none mine run",
	},
	{name: "run deletes a packed branch", before: `git gc -q`, run: `git branch -qD old; save agent`, host: `save host`, status: "## main", probe: `git branch`, prints: "* main"},
	{
		name: "both make a tag", run: `save agent; git tag v1`, host: `git tag v1`, says: "the run's v1 is now postern-",
		status: "## main", probe: `git log -1 --format=%s v1; subjects --tags`, prints: "two\nagent",
	},
	{
		name: "names clash", run: `save agent; git branch feat/x`, host: `git branch feat`, says: "its name clashes",
		status: "## main", probe: `git branch --list 'postern-*/feat/x' --format='%(subject)'`, prints: "agent",
	},
	{
		name: "another worktree has the branch", run: `git switch -q old; save agent; git switch -q main`, host: `git worktree add -q ../other old`, says: "checked out with other files",
		status: "## main", probe: `git -C ../other status -s; subjects --all`, prints: "agent",
	},
	{name: "split index", before: `git config core.splitIndex true; git update-index --split-index`, host: `save host`, status: "## main", probe: `subjects main`, prints: "agent host"},
	{name: "sha256", before: `rm -rf .git; git init -q --object-format=sha256; git add .; git commit -qm one`, host: `save host`, status: "## main", probe: `subjects main`, prints: "agent host"},
	{name: "first commits", before: `rm -rf .git file two; git init -q`, host: `save host`, status: "## main", probe: `subjects main`, prints: "agent host"},
}

func gitWorld(t *testing.T) *e2e.World {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	w.Write("~/.keep", "")
	w.Outside(gitStory).Succeeds()
	return w
}

// sound wants git to find nothing wrong, and no lock or held change to be left.
func sound(w *e2e.World) {
	w.Helper()
	w.Outside(`git fsck --strict --no-dangling 2>&1; find "$(git rev-parse --git-common-dir)" -name '*.lock'`).Succeeds().Prints("")
	w.Postern("diff", "--list").Prints("")
}

func TestApplyMergesWithWhatTheHostDidInGit(t *testing.T) {
	t.Parallel()
	for _, c := range gitCases {
		for _, when := range []string{"during", "after"} {
			t.Run(c.name+" "+when, func(t *testing.T) {
				w := gitWorld(t)
				w.Outside("set -e; " + c.before).Succeeds()
				r := w.StartShell("--review")
				r.Do("(set -e; " + save + cmp.Or(c.run, "save agent") + ")").Succeeds()
				if when == "after" {
					r.Wait().Succeeds()
				}
				if w.Outside("set -e; " + save + c.host).Succeeds(); when == "during" {
					r.Wait().Succeeds()
				}
				w.Postern("diff", "--stat").Succeeds().Omits("changed on the host", "can't be listed")
				w.Postern("apply").Succeeds().Says(c.says)
				w.Outside("git status -sb").Prints(c.status)
				sound(w)
				w.Outside("set -e; " + subjects + c.probe).Succeeds().Prints(c.prints)
			})
		}
	}
}

func TestARunsLaterCommitDoesNotRevertTheHosts(t *testing.T) {
	w := gitWorld(t)
	// The run has an index of its own before the host commits, and first looks at the branch afterwards.
	r := w.StartShell("--review")
	r.Do(`echo x >agent; cp .git/index .git/copy; mv .git/copy .git/index`).Succeeds()
	w.Outside(save + `save host; git gc -q --prune=now`).Succeeds()
	r.Do(`git add agent; git commit -qm agent`).Succeeds()
	r.Wait().Succeeds()
	w.Outside(save + `save host2`).Succeeds()
	w.Inside(save+`save agent2`, "--continue").Succeeds().Says("2 commits")
	w.Postern("apply").Succeeds()
	w.Outside(subjects + `git status -s; subjects main; git log --diff-filter=D --format=%s`).Prints("agent agent2 host host2")
	sound(w)

	// So too if the first run has only staged something.
	w.Inside(`echo x >staged; git add staged`, "--review").Succeeds()
	w.Outside(save + `save host3`).Succeeds()
	w.Inside(`git commit -qm staged`, "--continue").Succeeds()
	w.Postern("apply").Succeeds()
	w.Outside(`git status -s; git log --diff-filter=D --format=%s; git ls-files host3 staged`).Prints("host3\nstaged")

	// A run that changes nothing holds nothing, whatever the host does.
	r = w.StartShell("--review")
	r.Do(`git status`).Succeeds()
	w.Outside(save + `save host4; git gc -q`).Succeeds()
	r.Wait().Succeeds().Omits("held")
	sound(w)
}

func TestAConflictInAFileStopsApplyAndCostsNoCommit(t *testing.T) {
	t.Parallel()
	for remedy, want := range map[string]string{"discard file": "one host", "apply --force file": "one run"} {
		t.Run(remedy, func(t *testing.T) {
			w := gitWorld(t)
			w.Inside(save+`echo run >>file; git add file; save agent`, "--review").Succeeds()
			w.Outside(`echo host >>file; git commit -qam host`).Succeeds()
			before := w.Outside(snapshot).Stdout
			w.Postern("apply").Exits(1).Says("nothing was applied", "\n  file\n").Omits(".git")
			if w.Outside(snapshot).Stdout != before {
				t.Error("something was applied")
			}
			w.Postern(strings.Fields(remedy)...).Succeeds()
			w.Postern("apply").Succeeds().Says("both sides committed or staged file")
			w.Outside(subjects + `git status -s; subjects main; xargs <file`).Prints("agent host\n" + want)
			sound(w)
		})
	}
}

func TestApplyWaitsForGitOnTheHost(t *testing.T) {
	w := gitWorld(t)
	w.Inside(save+`save agent`, "--review").Succeeds()
	w.Outside(save + `git switch -qc side; save host; git switch -q main; git merge -q --no-ff --no-commit side`).Succeeds()
	w.Postern("apply").Exits(1).Says("MERGE_HEAD", "finish or abort")
	w.Outside(`test ! -e agent && git commit -qm merged && touch .git/index.lock`).Succeeds()
	w.Postern("apply", ".git/refs").Exits(1).Says("only be applied together")
	w.Postern("apply").Exits(1).Says("remove .git/index.lock")
	w.Outside(`rm .git/index.lock`).Succeeds()
	w.Postern("apply").Succeeds()
	w.Outside(subjects + `git status -s; subjects main`).Prints("agent host")
	sound(w)
}

func TestApplyRefusesCommitsWhoseParentsArePruned(t *testing.T) {
	w := gitWorld(t)
	w.Outside(save + `save secret`).Succeeds()
	w.Inside(save+`save agent`, "--review").Succeeds()
	w.Outside(`git reset -q --hard HEAD~; git reflog expire --expire=now --all; git gc -q --prune=now`).Succeeds()
	w.Postern("apply").Exits(1).Says("objects that are gone", "postern discard .git")
	w.Postern("discard", ".git").Succeeds()
	w.Postern("apply").Succeeds()
	w.Outside(`git status -s`).Prints("?? agent")
	sound(w)
}

func TestApplyMergesInALinkedWorktreeAndFromTwoSets(t *testing.T) {
	w := gitWorld(t)
	w.Outside(`git worktree add -q '../a,b:c' -b side`).Succeeds()
	w.Cwd = w.Path("../a,b:c")
	w.Inside(save+`save both`, "--review").Succeeds()
	w.Inside(save+`save left`, "--branch").Succeeds()
	w.Outside(save + `save host; cd ../app; save main`).Succeeds()
	w.Postern("apply").Succeeds()
	w.Postern("apply").Succeeds()
	w.Outside(subjects + `git status -s; git -C ../app status -s; subjects side; subjects main`).Prints("both host left\nmain")
	sound(w)
}

func TestReviewNeverRunsGitWithTheRepositorysSettings(t *testing.T) {
	w := gitWorld(t)
	w.Env = append([]string{"PATH=" + w.Path("bin") + ":" + e2e.SystemPath}, w.Env[1:]...)
	w.Inside(save+`save agent; mkdir bin; printf '#!/bin/sh\ntouch %s\n' `+w.Path("~/ran")+` >bin/git; chmod +x bin/git
		for hook in post-index-change reference-transaction post-merge; do cp bin/git .git/hooks/$hook; done
		printf '[core]\nfsmonitor = %s\n' "$PWD/bin/git" >>.git/config`, "--review").Succeeds()
	w.Outside(save + `save host`).Succeeds()
	w.Postern("apply", "bin", ".git/hooks", ".git/config").Succeeds()
	w.Postern("diff").Succeeds().Says("1 commit on main")
	w.Postern("apply").Succeeds().Says("a merge commit")
	w.Outside(`test ! -e ~/ran && PATH=` + e2e.SystemPath + ` git status; test -e ~/ran`).Succeeds().Says("On branch main")
}
