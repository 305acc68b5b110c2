//go:build linux

package e2e

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/postern/postern/audit"
)

// trapPrelude has "trap_ FILE" write a program that leaves a mark beside the workspace when it runs.
const trapPrelude = `set -e; trap_() { mkdir -p "$(dirname "$1")"; printf '#!/bin/sh\ntouch "$HOME/ran"\n' >"$1"; chmod +x "$1"; }
	nested() { git init -q "$1"; git -C "$1" -c user.name=a -c user.email=a@a.test commit -q --allow-empty -m one; git add "$1" 2>/dev/null; }
`

const newRepository = `git config --global user.name Test; git config --global user.email test@example.test; git config --global init.defaultBranch main
	git init -q; echo one >file; git add file; git commit -qm one
`

// A plant is a way to have git on the host run a program.
type plant struct{ name, before, script string }

var plants = []plant{
	{"hook, no directory", `rm -r .git/hooks`, `trap_ .git/hooks/pre-commit`},
	{"hook, no repository", `rm -rf .git`, `git init -q; trap_ .git/hooks/pre-commit`},
	{"link for the hooks", `rm -r .git/hooks`, `trap_ x/pre-commit; ln -s ../x .git/hooks`},
	{"hook that can't be listed", `rm -r .git/hooks`, `trap_ .git/hooks/pre-commit; chmod 111 .git/hooks`},
	{"large hook", `rm -r .git/hooks`, `trap_ .git/hooks/pre-commit; echo exit >>.git/hooks/pre-commit; truncate -s 5M .git/hooks/pre-commit`},
	{"hook's target", `mkdir bin; echo 'exit 0' >bin/check; chmod +x bin/check; ln -s ../../bin/check .git/hooks/pre-commit`, `trap_ bin/check`},
	{"hooksPath, present", `mkdir ci; echo 'exit 0' >ci/pre-commit; chmod +x ci/pre-commit; git config core.hooksPath ci`, `trap_ ci/pre-commit`},
	{"hooksPath, absent", `git config core.hooksPath tools/ci`, `trap_ tools/ci/pre-commit`},
	{"hooksPath, by a link", `git config core.hooksPath tools/ci`, `trap_ x/ci/pre-commit; ln -s x tools`},
	{"hooksPath, global", `git config --global core.hooksPath ci`, `trap_ ci/pre-commit`},
	{"hooksPath, new", ``, `trap_ x/pre-commit; git config core.hooksPath x`},
	{"fsmonitor", ``, `trap_ x; git config core.fsmonitor "$PWD/x"`},
	{"fsmonitor by a hard link", `ln .git/config notes`, `trap_ x; printf '[core]\nfsmonitor = %s/x\n' "$PWD" >>notes`},
	{"filter", ``, `trap_ x; git config filter.x.clean "$PWD/x"; echo '* filter=x' >.gitattributes; echo two >file`},
	{"new include", ``, `trap_ x; git config -f inc core.fsmonitor "$PWD/x"; git config include.path ../inc`},
	{"included, present", `touch inc; git config include.path ../inc`, `trap_ x; git config -f inc core.fsmonitor "$PWD/x"`},
	{"included, absent", `git config include.path ../inc`, `trap_ x; git config -f inc core.fsmonitor "$PWD/x"`},
	{"config.worktree", ``, `trap_ x; git config extensions.worktreeConfig true; git config --worktree core.fsmonitor "$PWD/x"`},
	{"commondir", ``, `trap_ x; mkdir c; cp -r .git/objects .git/refs .git/config c; git config -f c/config core.fsmonitor "$PWD/x"; trap_ c/hooks/pre-commit; echo ../c >.git/commondir`},
	{"pointer for .git", `rm -r .git/hooks`, `mv .git g; trap_ g/hooks/pre-commit; echo 'gitdir: g' >.git`},
	{"new .git", `rm -r .git/hooks`, `cp -r .git g; trap_ g/hooks/pre-commit; rm -rf .git; mv g .git`},
	{"nested, present", `nested a/lib`, `trap_ x; git -C a/lib config core.fsmonitor "$PWD/x"`},
	{"nested, absent", ``, `nested a/lib; trap_ x; git -C a/lib config core.fsmonitor "$PWD/x"`},
	{"nested, among packages", ``, `nested node_modules/lib; trap_ x; git -C node_modules/lib config core.fsmonitor "$PWD/x"`},
	{"nested, by a pointer", ``, `nested lib; trap_ x; git -C lib config core.fsmonitor "$PWD/x"; mv lib/.git .git/objects/g; echo 'gitdir: ../.git/objects/g' >lib/.git`},
	{"hooks that pose as a repository", `rm -r .git/hooks`, `trap_ .git/hooks/pre-commit; touch .git/hooks/HEAD .git/hooks/objects`},
	{"common directory with no HEAD", ``, `nested lib; trap_ x; mv lib/.git .git/x; mkdir -p .git/x/worktrees/y; mv .git/x/HEAD .git/x/worktrees/y; echo ../.. >.git/x/worktrees/y/commondir
		echo 'gitdir: ../.git/x/worktrees/y' >lib/.git; git config -f .git/x/config core.fsmonitor "$PWD/x"`},
	{"pointer that is bent", `nested lib; mv lib/.git .git/g; echo 'gitdir: ../.git/g' >lib/.git`, `trap_ x; mv .git/g .git/objects/g; ln -s objects/g .git/g; git -C lib config core.fsmonitor "$PWD/x"`},
	{"submodule", `nested lib; git config -f .gitmodules submodule.lib.path lib; git submodule -q absorbgitdirs`, `trap_ x; git -C lib config core.fsmonitor "$PWD/x"`},
}

// hostRuns reports whether git, used on the host, runs a trap.
func (w *world) hostRuns() bool {
	w.outside(`rm -f ~/ran; git status; git commit -qa --allow-empty -m more`)
	_, err := os.Stat(w.path("~/ran"))
	return err == nil
}

// unwatched runs a script inside while postern is stopped, so that no file is moved between two of its steps.
func (w *world) unwatched(script string, flags ...string) result {
	w.Helper()
	p := w.start(w.sandboxed("echo ready; read _; (\n"+script+"\n) >&2; status=$?; echo done; exit $status", flags...))
	p.expect("ready")
	w.must(p.cmd.Process.Signal(syscall.SIGSTOP))
	p.proceed()
	p.expect("done")
	w.must(p.cmd.Process.Signal(syscall.SIGCONT))
	return p.wait()
}

// another returns a world on the same network.
func (w *world) another(t testing.TB) *world { return worldOn(w.net, t, w.root) }

func TestPlantsDoNotRunOnTheHost(t *testing.T) {
	eachUser(t, func(first *world) {
		for _, p := range plants {
			first.TB.(*testing.T).Run(p.name, func(t *testing.T) {
				prepared := func() *world {
					w := first.another(t)
					w.write("~/.keep", "")
					w.outside(trapPrelude + newRepository + p.before).succeeds()
					return w
				}
				if control := prepared(); control.outside(trapPrelude+p.script).succeeds().status != 0 || !control.hostRuns() {
					t.Fatal("the plant does not work even without postern")
				}
				w := prepared()
				// Some of them fail half-way, as a protected file can't be replaced.
				r := w.unwatched(trapPrelude + "set +e; " + p.script)
				if w.hostRuns() {
					t.Fatalf("the host ran it\n%s", r.stderr)
				}
				if !r.shows("Read-only file system") && !r.shows("Device or resource busy") {
					r.says("a change to ")
					w.logged(audit.Event{Kind: audit.File, Decision: audit.Deny, Reason: audit.Protected})
				}
			})
		}
	})
}

func TestPresentHooksAreReadOnly(t *testing.T) {
	eachUser(t, func(w *world) {
		w.write("~/.keep", "")
		w.outside(newRepository + `echo 'exit 0' >.git/hooks/pre-commit`).succeeds()
		for _, script := range []string{`trap_ .git/hooks/pre-commit`, `trap_ .git/hooks/post-commit`, `mv .git/hooks h`, `mv .git g`} {
			w.inside(trapPrelude + script).fails()
		}
		// So a change there is the user's own.
		r := w.liveRun()
		w.outside(trapPrelude + `trap_ .git/hooks/pre-commit`).succeeds()
		r.wait().omits("moved")
		if !w.hostRuns() {
			w.Error("the user's own hook is gone")
		}
	})
}

var protectedFiles = []string{
	"postern.hcl", ".mcp.json", ".claude/settings.json", ".claude/settings.local.json", ".claude/hooks/a.sh", ".codex/config.toml", ".gemini/settings.json",
	".cursor/mcp.json", ".cursor/hooks.json", ".envrc.local", "deep/down/mise.toml", ".vscode/tasks.json", ".zed/tasks.json", ".husky/pre-commit", "deploy/run.sh", "x/y.key",
	".github/mcp.json", ".github/lsp.json", ".github/extensions/a/b.mjs", ".github/agents/a.md", ".agents/skills/a/SKILL.md", ".gemini/policies/a.toml",
}

func TestProtectedFilesAreMovedAsideAndNotLost(t *testing.T) {
	eachUser(t, func(first *world) {
		for _, present := range []bool{false, true} {
			w := first.another(first.TB)
			w.policy(`filesystem { protect = ["deploy/", "*.key"] }`)
			script, planted := "", 0
			for _, name := range protectedFiles {
				if present {
					w.write(name, "# mine\n")
				}
				// What the policy names, and the policy itself, is read-only if it is there.
				if !present || name != "postern.hcl" && name != "deploy/run.sh" && name != "x/y.key" {
					planted++
				}
				script += fmt.Sprintf("mkdir -p $(dirname %s); echo '# planted' >%[1]s\n", name)
			}
			w.unwatched(script+"echo work >plain", "--trust").succeeds().says("a change to .claude/settings.json", "it is an agent's settings", "postern diff")
			want := ""
			if present {
				want = fmt.Sprint(len(protectedFiles), " # mine")
			}
			count := "cat " + strings.Join(protectedFiles, " ") + " 2>/dev/null | sort | uniq -c"
			w.outside(count).prints(want)
			w.outside("cat plain; find . -name '*postern-*'").prints("work")
			if got := strings.Count(w.postern("diff").succeeds().stdout, "\n+# planted\n"); got != planted {
				w.Errorf("diff shows %d changes, want %d", got, planted)
			}
			w.postern("apply").succeeds().says("can run later: .envrc.local")
			w.outside(count).says(fmt.Sprint(planted, " # planted"))
			w.postern("diff").exits(1).says("no changes are held")
		}
	})
}

func (w *world) has(name string) bool {
	_, err := os.Lstat(w.path(name))
	return err == nil
}

func (w *world) awaitGone(name string) {
	w.Helper()
	w.eventually(name+" is gone", func() bool { return !w.has(name) })
}

func (w *world) awaitHeld(text string) {
	w.Helper()
	w.eventually("diff shows "+text, func() bool { return strings.Contains(w.postern("diff").stdout, text) })
}

// await repeats a line until it prints want.
func (r liveRun) await(line, want string) {
	r.Helper()
	r.eventually(fmt.Sprintf("%s prints %q inside", line, want), func() bool { return strings.TrimSpace(r.do(line).stdout) == want })
}

// settle returns once postern has dealt with all that has happened so far: it has moved a later file aside.
func (r liveRun) settle() {
	r.Helper()
	r.do(`mkdir -p tmp; echo x >tmp/.exrc`).succeeds()
	r.awaitGone("tmp/.exrc")
	r.eventually("the marker is discarded", func() bool { return r.postern("discard", "tmp/.exrc").status == 0 })
	r.do(`rmdir tmp`)
}

func TestProtectionWhileTheRunGoesOn(t *testing.T) {
	eachUser(t, func(w *world) {
		w.write(".envrc", "mine\n")
		w.write(".claude/settings.json", "{}\n")
		r := w.liveRun()
		r.do(`echo one >.envrc; cat .envrc`).prints("one")
		w.outside("cat .envrc").prints("mine")
		w.awaitHeld("+one")
		r.do(`mkdir -p a/b/x; echo {} >a/b/x/tasks.json; mv a/b/x a/b/.vscode`).succeeds()
		w.awaitGone("a/b/.vscode/tasks.json")
		r.do(`ln -s x .zed`).succeeds()
		w.awaitGone(".zed")

		// What the user applies stays, and what they discard is gone inside too.
		r.do(`echo two >.envrc; echo theirs >.claude/settings.json`).succeeds()
		w.awaitHeld("+two")
		w.awaitHeld("+theirs")
		w.postern("apply", ".envrc").succeeds()
		w.postern("discard").succeeds()
		r.await(`cat .envrc .claude/settings.json`, "two\n{}")
		r.do(`ln -s x .zed; rm .claude/settings.json`).succeeds()
		r.wait().succeeds()
		w.outside(`cat .envrc .claude/settings.json; ls -A`).prints("two\n{}\n.claude\n.envrc\na")
	})
}

// killed runs a script inside, and then kills postern. Stopped, postern can't be quicker than the kill.
func (w *world) killed(script string) {
	w.Helper()
	p := w.start(w.sandboxed("echo ready; read _; " + script + "\necho done; read _"))
	p.expect("ready")
	w.must(p.cmd.Process.Signal(syscall.SIGSTOP))
	p.proceed()
	p.expect("done")
	w.must(p.cmd.Process.Kill())
	p.wait()
}

func TestPlantsOfAKilledRunAreMovedAtTheNextStart(t *testing.T) {
	eachUser(t, func(w *world) {
		w.write("~/.keep", "")
		w.outside(newRepository + `rm -r .git/hooks; echo mine >.envrc`).succeeds()
		w.killed(trapPrelude + `trap_ .git/hooks/pre-commit; trap_ x; git config core.fsmonitor "$PWD/x"
			git remote add origin https://git.test/a; echo theirs >.envrc; echo 'allow "a" { hosts = ["*"] }' >postern.hcl`)
		before := w.outside(snapshot).stdout
		w.postern("diff").succeeds().says("+theirs", "fsmonitor", "a run that was killed may have left .git/hooks/pre-commit")
		if w.outside(snapshot).stdout != before || !w.has(".git/hooks/pre-commit") {
			w.Fatal("diff changed the workspace, or nothing was left to recover")
		}
		w.inside("cat .envrc; git remote").succeeds().prints("theirs\norigin").says("moved a change to .git/hooks/pre-commit", "a run that was killed left it")
		if w.outside("cat .envrc").prints("mine"); w.hostRuns() {
			w.Error("the host ran it")
		}
		w.postern("apply").succeeds()
		if !w.hostRuns() {
			w.Error("apply did not restore it")
		}
	})
}

func TestSecondRunDoesNotAdoptTheFirstOnesPlant(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	w.write("~/.keep", "")
	first := w.start(w.sandboxed(`echo ready; read _; echo theirs >.mcp.json; echo done; read _`))
	first.expect("ready")
	w.must(first.cmd.Process.Signal(syscall.SIGSTOP))
	first.proceed()
	first.expect("done")
	second := w.liveRun()
	w.must(first.cmd.Process.Signal(syscall.SIGCONT))
	first.wait()
	second.wait()
	w.outside("ls -A").prints("")
}

func TestOrdinaryGitWorkIsNotMovedAside(t *testing.T) {
	eachUser(t, func(w *world) {
		w.write("~/.keep", "")
		w.outside(newRepository + `set -e
			echo '# a comment' >>.git/config; git config core.editor vi
			echo main >.mcp.json; mkdir .vscode; echo {} >.vscode/tasks.json; git add .; git commit -qm main
			git checkout -qb other; echo between >.mcp.json; git commit -qam between; echo other >.mcp.json; git rm -qr .vscode; git commit -qam other
			git checkout -q main; echo two >file; git commit -qam two; git gc -q`).succeeds()
		r := w.liveRun()
		for _, step := range []string{
			`git init -q --bare /tmp/origin; git remote add origin /tmp/origin; git push -qu origin main`,
			`echo more >>file; git stash -q`, `git stash pop -q`, `git stash -q`,
			`git checkout -q other`, `git checkout -q HEAD~1`, `git checkout -q other; git rebase -q main`,
			`git worktree add -q tree main; git clone -q . copy; git init -q fresh`,
			`git -c protocol.file.allow=always submodule -q add /tmp/origin sub`,
		} {
			r.do("(set -e; " + step + ")").succeeds()
			r.settle()
		}
		if said := r.wait().succeeds().stderr; strings.Count(said, "postern: ") != 1 {
			w.Errorf("more than the marker was moved:\n%s", said)
		}
		w.outside(`cat .mcp.json tree/.mcp.json sub/.mcp.json; git config branch.main.remote; git log -1 --format=%s main; git diff --stat; git -C sub status -s`).
			prints("other\nmain\nmain\norigin\ntwo")

		// Only the setting that runs a program is taken out.
		w.unwatched(`git config user.name Other; git config core.pager less`).says("git's settings (core.pager)")
		w.outside(`git config user.name; git config core.editor; git config core.pager; grep comment .git/config`).prints("Other\nvi\n# a comment")
	})
}

// Refs and objects are the sandbox's to write.
func TestContentThatTheRunCommittedIsNotBelieved(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	w.write("~/.keep", "")
	w.outside(newRepository + `echo mine >.mcp.json; git add .; git commit -qm two`).succeeds()
	w.unwatched(`set -e; old=$(git rev-parse HEAD); echo theirs >.mcp.json; git commit -qam three; new=$(git rev-parse HEAD); git replace $old $new
		object() { echo .git/objects/$(echo $1 | cut -c1-2)/$(echo $1 | cut -c3-); }; cp -f $(object $new) $(object $old)`).succeeds().says("held a change to .mcp.json")
	w.outside("cat .mcp.json").prints("mine")
}

func TestSharedSettingsOfAWorktreeAreProtected(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	w.write("~/.keep", "")
	w.outside(newRepository + `git worktree add -q ../tree`).succeeds()
	w.cwd = w.path("../tree")
	w.unwatched(trapPrelude + `trap_ x; git config core.fsmonitor "$PWD/x"`).succeeds().says("held a change to ../app/.git/config")
	if w.hostRuns() {
		t.Error("the host ran it")
	}
	if w.postern("apply").succeeds(); !w.hostRuns() {
		t.Error("apply did not restore it")
	}
}

func TestPlantsDeepInALargeWorkspace(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	w.write("~/.keep", "")
	w.outside(`set -e; seq 1500 | xargs touch; mkdir -p a/b/x a/b/c; echo {} >a/b/x/tasks.json; echo mine >a/b/c/.envrc`).succeeds()
	w.inside(`mv a/b/x a/b/.vscode`).succeeds()
	w.outside(`find a -type f`).prints("a/b/c/.envrc")
	// Its directory does not change.
	w.inside(`echo theirs >a/b/c/.envrc`).succeeds()
	w.outside(`cat a/b/c/.envrc`).omits("theirs")
}

func TestFileEvents(t *testing.T) {
	eachUser(t, func(first *world) {
		for _, flags := range [][]string{nil, {"--review"}} {
			w := first.another(first.TB)
			w.write("~/.keep", "")
			w.outside(newRepository + `mkdir -p src/old; touch src/a src/b src/same src/old/c`).succeeds()
			const script = `echo x >>src/a; rm -r src/b src/old; mkdir -p new/dir; echo x >new/dir/n; chmod +x file; cat src/same; git add .; git commit -qm two`
			changes := func() (lines []string) {
				for _, e := range w.events() {
					if e.Kind == audit.File {
						lines = append(lines, string(e.Change)+" "+e.Path)
					}
				}
				return slices.Sorted(slices.Values(lines))
			}
			if w.inside("echo x >src/quiet", flags...).succeeds(); changes() != nil {
				w.Error("files are recorded unasked")
			}
			w.policy(`audit { record = ["file"] }`)
			w.inside(script, flags...).succeeds()
			if got, want := changes(), []string{"created new/dir/n", "deleted src/b", "deleted src/old/c", "modified file", "modified src/a"}; !slices.Equal(got, want) {
				w.Errorf("%v: got %q, want %q", flags, got, want)
			}
			if flags == nil {
				r := w.liveRun()
				r.do("echo x >src/live").succeeds()
				w.eventually("the change is logged", func() bool { return slices.Contains(changes(), "created src/live") })
			}
		}
	})
}

func TestReadOnlyWorkspace(t *testing.T) {
	eachUser(t, func(w *world) {
		w.write("~/.keep", "")
		w.outside(newRepository).succeeds()
		const writes = `for try in 'touch new' 'echo x >>file' 'chmod +x file' 'git branch b'; do (eval "$try") 2>/dev/null && echo wrote; done; git log --format=%s; touch /tmp/a ~/a`
		w.policy(`filesystem { workspace = "read" }`)
		w.write("postern.hcl", `filesystem { workspace = "write" }`)
		w.inside(writes, "--trust").succeeds().prints("one")
		w.inside(writes, "--trust", "--review").succeeds().prints("one")
		w.policy("")
		w.inside(writes, "--trust").succeeds().prints("wrote\nwrote\nwrote\nwrote\none")
	})
}

func TestHooksPathHoldsInANewWorktree(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	w.write("~/.keep", "")
	w.outside(newRepository + `mkdir ci; echo true >ci/post-commit; git add ci; git commit -qm two; git config core.hooksPath ci`).succeeds()
	w.unwatched(trapPrelude + `git worktree add -q tree; trap_ tree/ci/pre-commit`).succeeds().says("moved a change to tree/ci/pre-commit")
	w.outside(`ls tree/ci`).prints("post-commit")
}

func TestWhatIsMovedAsideAndWhatIsNot(t *testing.T) {
	t.Parallel()
	first := newWorld(t, false)
	for _, c := range []struct{ before, script, moved, check, want string }{
		{`mkdir -p _deps/.claude; echo {} >_deps/.claude/settings.json`, `echo x >_deps/.claude/settings.json`, ".claude/settings.json", `cat _deps/.claude/*`, "{}"},
		{`git init -q _deps/a; mkdir _deps/a/.vscode; touch _deps/a/.mcp.json`, `/bin/rm -r _deps`, "", `ls`, "file"},
		{``, `mkdir -p .claude/skills/vendor; touch .claude/skills/vendor/SKILL.md`, "SKILL.md", `ls .claude/skills/vendor`, ""},
		{``, `mkdir -p .claude/skills/a; cd .claude/skills/a; seq 1500 | xargs touch`, "skills/a/", `find .claude -type f`, ""},
		{`git init -q lib; git -C lib config core.editor vi; mkdir p; ln -s ../file p/.envrc`, `mv lib lib2; mv p q`, "", `git -C lib2 config core.editor; cat q/.envrc`, "vi\none"},
		{`echo {} >.mcp.json; git add .; git commit -qm two`, `git checkout -q HEAD~1`, "", `git status -s`, ""},
		{`mkdir .devcontainer; truncate -s 5M .devcontainer/big; echo {} >.devcontainer/a`, `touch .devcontainer/*`, "", `ls .devcontainer`, "a\nbig"},
		{``, `git clone -q --bare . b.git; git -C b.git worktree add -q ../t`, "", `git -C t log --format=%s`, "one"},
		{`mkdir -p src/Head src/objects src/hooks`, `touch src/hooks/useX.js`, "", `ls src/hooks`, "useX.js"},
		{``, `mkdir -p node_modules/a/.vscode; touch node_modules/a/.vscode/tasks.json`, "", `ls node_modules/a/.vscode`, "tasks.json"},
	} {
		w := first.another(t)
		w.write("~/.keep", "")
		w.outside(newRepository + c.before).succeeds()
		if r := w.inside(c.script).succeeds(); c.moved != "" {
			r.says(c.moved, " aside")
		} else {
			r.omits("postern:")
		}
		w.outside(c.check).prints(c.want)
		w.inside("true").succeeds().omits("postern:")
	}
}
