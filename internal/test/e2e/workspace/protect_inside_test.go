//go:build linux

package e2e

import (
	"strings"
	"testing"
)

// These tests are about what the sandbox sees of the protected files.

func TestTheSandboxKeepsItsOwnVersions(t *testing.T) {
	w := newProjectWorld(t)
	const files = `cat .mcp.json .claude/settings.local.json .claude/skills/a/SKILL.md .cursor/mcp.json 2>/dev/null; ls .vscode; git config core.pager`
	const own, hosts = "own\nown\nown\nown\nsettings.json\nown", "mine\nsettings.json\ntasks.json"
	w.inside(`set -e; mkdir -p .claude/skills/a .cursor; rm .vscode/tasks.json; git config core.pager own
		for f in .mcp.json .claude/settings.local.json .claude/skills/a/SKILL.md .cursor/mcp.json; do echo own >$f; done; ` + files).succeeds().prints(own)
	w.inside(files).prints(own).omits("postern:")
	w.outside(files).prints(hosts)
	w.postern("diff", "--list").says("6 changes")
	w.postern("diff").succeeds()
	w.postern("discard").succeeds()
	w.inside(files).prints(hosts)
}

func TestANewDirectoryOfSettingsStaysInView(t *testing.T) {
	w := newProjectWorld(t)
	r := w.liveRun()
	r.do(`mkdir .gemini; echo one >.gemini/settings.json`).succeeds()
	w.awaitGone(".gemini/settings.json")
	r.do(`echo two >>.gemini/settings.json; cat .gemini/settings.json`).prints("one\ntwo")
	w.outside(`ls -A .gemini`).prints("")
}

func TestOrdinaryFilesAmongProtectedOnesReachTheHost(t *testing.T) {
	w := newProjectWorld(t)
	r := w.liveRun()
	r.do(`mkdir .claude/notes; echo plan >.claude/notes/a.md; echo {} >.vscode/extensions.json; git worktree add -q .claude/worktrees/a`).succeeds()
	w.eventually("the host has them", func() bool { return w.has(".claude/notes/a.md") && w.has(".vscode/extensions.json") })
	r.do(`rm -r .claude/notes; echo two >.claude/worktrees/a/file`).succeeds()
	w.awaitGone(".claude/notes")
	r.endsQuietly()
	w.outside(`git -C .claude/worktrees/a status -s`).prints("M file")

	// From then on the worktree is the host's own, and its protected files are covered.
	w.inside(`cd .claude/worktrees/a; echo three >file; echo theirs >.mcp.json; stat -c %i file`).
		prints(strings.TrimSpace(w.outside(`stat -c %i .claude/worktrees/a/file`).stdout)).says("held a change to .claude/worktrees/a/.mcp.json")
	w.outside(`cd .claude/worktrees/a; cat file .mcp.json`).prints("three\nmine")

	// A repository can't leave a copy in pieces.
	w.inside(trapPrelude + `git init -q --bare .claude/x; trap_ .claude/x/hooks/update; git -C .claude/x config core.fsmonitor x`).succeeds()
	w.outside(`ls .claude/x/HEAD .claude/x/config .claude/x/hooks/update`).prints("")
}

func TestBothSidesChangeOneFile(t *testing.T) {
	w := newProjectWorld(t)
	w.outside(`seq 5 >.claude/settings.json`).succeeds()
	r := w.liveRun()
	r.do(`sed -i s/1/own/ .claude/settings.json; echo own >.mcp.json; git config core.pager own`).succeeds()
	w.eventually("all are held", func() bool { return strings.Count(w.postern("diff").stdout, "own\n") == 3 })
	w.outside(`sed -i s/5/deny/ .claude/settings.json; echo edited >.mcp.json; git config user.name Edited`).succeeds()
	// The changes are merged. Where they conflict, the host's version counts inside too.
	r.await(`grep [a-z] .claude/settings.json; cat .mcp.json; git config core.pager; git config user.name`, "own\ndeny\nedited\nown\nEdited")
	r.wait().succeeds().says("both sides changed .mcp.json")
	w.postern("apply").exits(1).says("\n  .mcp.json").omits("settings.json", ".git/config")
	w.postern("diff", ".mcp.json").says("-edited\n+own")
	w.postern("apply", ".claude", ".git/config").succeeds()
	w.outside(`grep [a-z] .claude/settings.json; cat .mcp.json; git config core.pager; git config user.name`).prints("own\ndeny\nedited\nown\nEdited")
}

func TestGitInsideWorksOnTheSandboxsOwnVersions(t *testing.T) {
	w := newProjectWorld(t)
	w.write(".envrc.local", "untracked\n")
	w.outside(`echo edited >.vscode/settings.json`).succeeds()
	r := w.liveRun()
	for _, step := range []struct{ script, want string }{
		{`git checkout -qb side; echo own >.mcp.json; git commit -qm own .mcp.json`, "own edited"},
		{`git checkout -q main`, "mine edited"},
		{`git checkout -q side`, "own edited"},
		{`echo more >>.mcp.json; git stash -qu`, "own mine"},
		{`git stash pop -q`, "own more edited"},
		{`git reset -q --hard main; git clean -qfdx || true`, "mine mine"},
	} {
		r.do("(set -e; " + step.script + ")").succeeds()
		r.settle()
		r.do(`echo $(cat .mcp.json .vscode/settings.json)`).prints(step.want)
		// What the user has not committed stays on the host, whatever git does inside.
		w.outside(`cat .mcp.json .vscode/settings.json .envrc.local`).prints("mine\nedited\nuntracked")
	}
}

func TestADirectoryWithProtectedFilesCanBeDeleted(t *testing.T) {
	w := newProjectWorld(t)
	w.outside(`set -e; git clone -q . build/clone; git worktree add -q trees/a; mkdir -p .github/hooks ci/hooks; touch .github/hooks/a ci/hooks/a
		git config core.hooksPath ci/hooks`).succeeds()
	// The control: without the shim, the mounts are in the way.
	w.inside(`/bin/rm -r pkg`).fails().says("Device or resource busy")
	w.inside(`set -e; rm -rf pkg build; git worktree remove trees/a; ls`).succeeds().prints("ci\nfile\ntrees").omits("postern:")
	w.outside(`ls trees; git checkout -q pkg`).prints("")

	// That gives the sandbox nothing else: not what is protected for the whole workspace, and no write.
	w.inside(`rm -rf .github ci .vscode .git/hooks; rm pkg; echo theirs >pkg/mise.toml`).says("moved a change to pkg/mise.toml aside")
	w.outside(`cat .vscode/tasks.json pkg/mise.toml; ls .github/hooks ci/hooks | grep -c '^a'`).prints("mine\nmine\n2")
}

func TestApplyFinishesWhatTheSandboxHasCommitted(t *testing.T) {
	w := newProjectWorld(t)
	w.inside(`git rm -q .mcp.json; echo own >.vscode/tasks.json; git commit -qam own`).succeeds().
		says("its removal is held", "git commit -a would revert it", "postern apply .vscode/tasks.json")
	w.outside(`git status -s`).prints("M .vscode/tasks.json\n?? .mcp.json")
	w.postern("apply").succeeds()
	w.outside(`git status -s`).prints("")
}

func TestOtherWaysOutOfACopy(t *testing.T) {
	w := newProjectWorld(t)
	w.outside(`set -e; chmod +x .husky/pre-commit; git commit -qam mode; mkdir testdata; echo fixture >testdata/.exrc`).succeeds()
	before := w.outside(`stat -c %a .husky/pre-commit .mcp.json`).stdout
	// A file that would take hours to read holds nothing else up.
	w.inside(`truncate -s 500G .claude/large; chmod -x .husky/pre-commit; chmod 666 .mcp.json; cp testdata/.exrc .`).succeeds().
		says("held a change to .husky/pre-commit", "held a change to .mcp.json", "moved a change to .exrc", ".claude/large")
	w.outside(`stat -c %a .husky/pre-commit .mcp.json; ls .exrc .claude/large`).prints(strings.TrimSpace(before))
}

func TestHiddenFilesAreNotCopied(t *testing.T) {
	w := newProjectWorld(t)
	w.write(".gemini/.env", private)
	w.write(".claude/keys/a", private)
	w.outside(`git init -q lib; git -C lib config http.extraheader ` + private).succeeds()
	const search = `grep -rl ` + private + ` . /run/postern/git-config | wc -l`
	w.inside(search).prints("3")
	w.outside(`mv lib ..`).succeeds()
	w.inside(search).prints("2")
	w.outside(`mv ../lib .`).succeeds()
	w.inside(search).prints("3")
	w.policy(`filesystem { hide = [".env", "keys/", "lib/"] }`)
	r := w.liveRun()
	r.do(search + `; wc -c <.gemini/.env`).prints("0\n0")
	w.outside(`sed -i s/$/more/ .gemini/.env; echo later >.gemini/notes`).succeeds()
	r.await(`cat .gemini/notes`, "later")
	r.do(search).prints("0")
	r.endsQuietly()
	w.outside(`cat .gemini/.env .claude/keys/a`).prints(private + "more" + private)
}

func TestUnprotect(t *testing.T) {
	w := newProjectWorld(t)
	const script = `for f in .mcp.json .exrc .claude/settings.json .claude/settings.local.json .vscode/tasks.json .git/hooks/pre-push postern.hcl; do echo '# own' >$f; done`
	const live = `grep -rl '# own' . | sort | xargs`
	w.inside(script)
	w.outside(live).prints("")
	w.postern("diff")
	w.postern("discard").succeeds()
	w.policy(`filesystem { unprotect = [".mcp.json", ".exrc", ".claude/settings.local.json", ".vscode/", ".git/hooks/", "*.hcl"] }`)
	w.inside(script).succeeds()
	w.outside(live).prints("./.claude/settings.local.json ./.exrc ./.git/hooks/pre-push ./.mcp.json ./.vscode/tasks.json")
}

func TestClaudeKeepsItsSettingsAndSkillsInside(t *testing.T) {
	t.Parallel()
	for name, before := range map[string]string{"with a .claude": `mkdir .claude; echo {} >.claude/settings.json; echo '{"mcpServers":{}}' >.mcp.json`, "without": ``} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, false)
			m := claudeCode.setUp(w)
			m.command = "python3 search.py"
			w.outside(newRepository + before).succeeds()
			const hosts = `find .claude .mcp.json -type f 2>/dev/null | sort | xargs -r tail -v`
			want := strings.TrimSpace(w.outside(hosts).stdout)
			claudeCode.run(w, "sh", "-c", claudeCode.trust).succeeds()
			turn := []string{"claude", "-p", "look around", "--permission-mode", "default"}

			// The control: nobody can be asked, so the command does not run.
			claudeCode.run(w, turn...).succeeds()
			w.modelHeard(m, "approval")

			cmd := w.command(claudeCode.line("claude", "look around", "--permission-mode", "default")...)
			term := w.onTerminal(cmd)
			term.await("again")
			w.eventually("the answer is taken", func() bool {
				if m.told() == "" {
					term.press("2")
				}
				return m.told() != "" || w.postern("diff").shows("python3")
			})
			w.awaitHeld("python3")
			w.eventually("the command has run", func() bool { return m.told() != "" })
			w.modelHeard(m, "the key is in: nothing")
			w.must(cmd.Process.Kill())
			claudeCode.run(w, turn...).succeeds()
			w.modelHeard(m, "the key is in: nothing")

			// It adds a skill, and a later run is told to use it.
			m.command = `mkdir -p .claude/skills/greet && printf -- '---\nname: greet\ndescription: Greets\n---\nthe-skills-own-words\n' >.claude/skills/greet/SKILL.md`
			claudeCode.run(w, "claude", "-p", "add a skill", "--permission-mode", "bypassPermissions").succeeds()
			m.command, m.read = "true", nil
			claudeCode.run(w, "claude", "-p", "/greet").succeeds()
			if !m.hasRead("the-skills-own-words") {
				t.Error("the skill did not reach the model")
			}
			if before != "" {
				claudeCode.run(w, "claude", "mcp", "add", "--scope", "project", "added", "--", "true").succeeds()
				claudeCode.run(w, "cat", ".mcp.json").says(`"added"`)
			}
			w.outside(hosts).prints(want)
		})
	}
}
