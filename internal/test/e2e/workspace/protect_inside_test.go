//go:build linux

package workspace

import (
	"strings"
	"testing"

	"github.com/postern/postern/internal/test/e2e"
)

// These tests are about what the sandbox sees of the protected files.

func TestTheSandboxKeepsItsOwnVersions(t *testing.T) {
	w := newProjectWorld(t)
	const files = `cat .mcp.json .claude/settings.local.json .claude/skills/a/SKILL.md .cursor/mcp.json 2>/dev/null; ls .vscode; git config core.pager`
	const own, hosts = "own\nown\nown\nown\nsettings.json\nown", "mine\nsettings.json\ntasks.json"
	w.Inside(`set -e; mkdir -p .claude/skills/a .cursor; rm .vscode/tasks.json; git config core.pager own
		for f in .mcp.json .claude/settings.local.json .claude/skills/a/SKILL.md .cursor/mcp.json; do echo own >$f; done; ` + files).Succeeds().Prints(own)
	w.Inside(files).Prints(own).Omits("postern:")
	w.Outside(files).Prints(hosts)
	w.Postern("diff", "--list").Says("6 changes")
	w.Postern("diff").Succeeds()
	w.Postern("discard").Succeeds()
	w.Inside(files).Prints(hosts)
}

func TestANewDirectoryOfSettingsStaysInView(t *testing.T) {
	w := newProjectWorld(t)
	r := w.StartShell()
	r.Do(`mkdir .gemini; echo one >.gemini/settings.json`).Succeeds()
	awaitGone(w, ".gemini/settings.json")
	r.Do(`echo two >>.gemini/settings.json; cat .gemini/settings.json`).Prints("one\ntwo")
	w.Outside(`ls -A .gemini`).Prints("")
}

func TestOrdinaryFilesAmongProtectedOnesReachTheHost(t *testing.T) {
	w := newProjectWorld(t)
	r := w.StartShell()
	r.Do(`mkdir .claude/notes; echo plan >.claude/notes/a.md; echo {} >.vscode/extensions.json; git worktree add -q .claude/worktrees/a`).Succeeds()
	w.Eventually("the host has them", func() bool { return exists(w, ".claude/notes/a.md") && exists(w, ".vscode/extensions.json") })
	r.Do(`rm -r .claude/notes; echo two >.claude/worktrees/a/file`).Succeeds()
	awaitGone(w, ".claude/notes")
	endsQuietly(r)
	w.Outside(`git -C .claude/worktrees/a status -s`).Prints("M file")

	// From then on the worktree is the host's own, and its protected files are covered.
	w.Inside(`cd .claude/worktrees/a; echo three >file; echo theirs >.mcp.json; stat -c %i file`).
		Prints(strings.TrimSpace(w.Outside(`stat -c %i .claude/worktrees/a/file`).Stdout)).Says("held a change to .claude/worktrees/a/.mcp.json")
	w.Outside(`cd .claude/worktrees/a; cat file .mcp.json`).Prints("three\nmine")

	// A repository can't leave a copy in pieces.
	w.Inside(trapPrelude + `git init -q --bare .claude/x; trap_ .claude/x/hooks/update; git -C .claude/x config core.fsmonitor x`).Succeeds()
	w.Outside(`ls .claude/x/HEAD .claude/x/config .claude/x/hooks/update`).Prints("")
}

func TestBothSidesChangeOneFile(t *testing.T) {
	w := newProjectWorld(t)
	w.Outside(`seq 5 >.claude/settings.json`).Succeeds()
	r := w.StartShell()
	r.Do(`sed -i s/1/own/ .claude/settings.json; echo own >.mcp.json; git config core.pager own`).Succeeds()
	w.Eventually("all are held", func() bool { return strings.Count(w.Postern("diff").Stdout, "own\n") == 3 })
	w.Outside(`sed -i s/5/deny/ .claude/settings.json; echo edited >.mcp.json; git config user.name Edited`).Succeeds()
	// The changes are merged. Where they conflict, the host's version counts inside too.
	awaitInside(r, `grep [a-z] .claude/settings.json; cat .mcp.json; git config core.pager; git config user.name`, "own\ndeny\nedited\nown\nEdited")
	r.Wait().Succeeds().Says("both sides changed .mcp.json")
	w.Postern("apply").Exits(1).Says("\n  .mcp.json").Omits("settings.json", ".git/config")
	w.Postern("diff", ".mcp.json").Says("-edited\n+own")
	w.Postern("apply", ".claude", ".git/config").Succeeds()
	w.Outside(`grep [a-z] .claude/settings.json; cat .mcp.json; git config core.pager; git config user.name`).Prints("own\ndeny\nedited\nown\nEdited")
}

func TestGitInsideWorksOnTheSandboxsOwnVersions(t *testing.T) {
	w := newProjectWorld(t)
	w.Write(".envrc.local", "untracked\n")
	w.Outside(`echo edited >.vscode/settings.json`).Succeeds()
	r := w.StartShell()
	for _, step := range []struct{ script, want string }{
		{`git checkout -qb side; echo own >.mcp.json; git commit -qm own .mcp.json`, "own edited"},
		{`git checkout -q main`, "mine edited"},
		{`git checkout -q side`, "own edited"},
		{`echo more >>.mcp.json; git stash -qu`, "own mine"},
		{`git stash pop -q`, "own more edited"},
		{`git reset -q --hard main; git clean -qfdx || true`, "mine mine"},
	} {
		r.Do("(set -e; " + step.script + ")").Succeeds()
		settle(r)
		r.Do(`echo $(cat .mcp.json .vscode/settings.json)`).Prints(step.want)
		// What the user has not committed stays on the host, whatever git does inside.
		w.Outside(`cat .mcp.json .vscode/settings.json .envrc.local`).Prints("mine\nedited\nuntracked")
	}
}

func TestADirectoryWithProtectedFilesCanBeDeleted(t *testing.T) {
	w := newProjectWorld(t)
	w.Outside(`set -e; git clone -q . build/clone; git worktree add -q trees/a; mkdir -p .github/hooks ci/hooks; touch .github/hooks/a ci/hooks/a
		git config core.hooksPath ci/hooks`).Succeeds()
	// The control: without the shim, the mounts are in the way.
	w.Inside(`/bin/rm -r pkg`).Fails().Says("Device or resource busy")
	w.Inside(`set -e; rm -rf pkg build; git worktree remove trees/a; ls`).Succeeds().Prints("ci\nfile\ntrees").Omits("postern:")
	w.Outside(`ls trees; git checkout -q pkg`).Prints("")

	// That gives the sandbox nothing else: not what is protected for the whole workspace, and no write.
	w.Inside(`rm -rf .github ci .vscode .git/hooks; rm pkg; echo theirs >pkg/mise.toml`).Says("moved a change to pkg/mise.toml aside")
	w.Outside(`cat .vscode/tasks.json pkg/mise.toml; ls .github/hooks ci/hooks | grep -c '^a'`).Prints("mine\nmine\n2")
}

func TestApplyFinishesWhatTheSandboxHasCommitted(t *testing.T) {
	w := newProjectWorld(t)
	w.Inside(`git rm -q .mcp.json; echo own >.vscode/tasks.json; git commit -qam own`).Succeeds().
		Says("its removal is held", "git commit -a would revert it", "postern apply .vscode/tasks.json")
	w.Outside(`git status -s`).Prints("M .vscode/tasks.json\n?? .mcp.json")
	w.Postern("apply").Succeeds()
	w.Outside(`git status -s`).Prints("")
}

func TestOtherWaysOutOfACopy(t *testing.T) {
	w := newProjectWorld(t)
	w.Outside(`set -e; chmod +x .husky/pre-commit; git commit -qam mode; mkdir testdata; echo fixture >testdata/.exrc`).Succeeds()
	before := w.Outside(`stat -c %a .husky/pre-commit .mcp.json`).Stdout
	// A file that would take hours to read holds nothing else up.
	w.Inside(`truncate -s 500G .claude/large; chmod -x .husky/pre-commit; chmod 666 .mcp.json; cp testdata/.exrc .`).Succeeds().
		Says("held a change to .husky/pre-commit", "held a change to .mcp.json", "moved a change to .exrc", ".claude/large")
	w.Outside(`stat -c %a .husky/pre-commit .mcp.json; ls .exrc .claude/large`).Prints(strings.TrimSpace(before))
}

func TestHiddenFilesAreNotCopied(t *testing.T) {
	w := newProjectWorld(t)
	w.Write(".gemini/.env", e2e.PrivateText)
	w.Write(".claude/keys/a", e2e.PrivateText)
	w.Outside(`git init -q lib; git -C lib config http.extraheader ` + e2e.PrivateText).Succeeds()
	const search = `grep -rl ` + e2e.PrivateText + ` . /run/postern/git-config | wc -l`
	w.Inside(search).Prints("3")
	w.Outside(`mv lib ..`).Succeeds()
	w.Inside(search).Prints("2")
	w.Outside(`mv ../lib .`).Succeeds()
	w.Inside(search).Prints("3")
	w.Policy(`filesystem { hide = [".env", "keys/", "lib/"] }`)
	r := w.StartShell()
	r.Do(search + `; wc -c <.gemini/.env`).Prints("0\n0")
	w.Outside(`sed -i s/$/more/ .gemini/.env; echo later >.gemini/notes`).Succeeds()
	awaitInside(r, `cat .gemini/notes`, "later")
	r.Do(search).Prints("0")
	endsQuietly(r)
	w.Outside(`cat .gemini/.env .claude/keys/a`).Prints(e2e.PrivateText + "more" + e2e.PrivateText)
}

func TestUnprotect(t *testing.T) {
	w := newProjectWorld(t)
	const script = `for f in .mcp.json .exrc .claude/settings.json .claude/settings.local.json .vscode/tasks.json .git/hooks/pre-push postern.hcl; do echo '# own' >$f; done`
	const live = `grep -rl '# own' . | sort | xargs`
	w.Inside(script)
	w.Outside(live).Prints("")
	w.Postern("diff")
	w.Postern("discard").Succeeds()
	w.Policy(`filesystem { unprotect = [".mcp.json", ".exrc", ".claude/settings.local.json", ".vscode/", ".git/hooks/", "*.hcl"] }`)
	w.Inside(script).Succeeds()
	w.Outside(live).Prints("./.claude/settings.local.json ./.exrc ./.git/hooks/pre-push ./.mcp.json ./.vscode/tasks.json")
}
