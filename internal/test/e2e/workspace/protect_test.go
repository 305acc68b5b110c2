//go:build linux

package workspace

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/test/e2e"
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
func hostRuns(w *e2e.World) bool {
	w.Outside(`rm -f ~/ran; git status; git commit -qa --allow-empty -m more`)
	_, err := os.Stat(w.Path("~/ran"))
	return err == nil
}

// unwatched runs a script inside while postern is stopped, so that no file is moved between two of its steps.
func unwatched(w *e2e.World, script string, flags ...string) e2e.Result {
	w.Helper()
	p := w.Start(w.Sandboxed("echo ready; read _; (\n"+script+"\n) >&2; status=$?; echo done; exit $status", flags...))
	p.Expect("ready")
	w.Must(p.Cmd.Process.Signal(syscall.SIGSTOP))
	p.Proceed()
	p.Expect("done")
	w.Must(p.Cmd.Process.Signal(syscall.SIGCONT))
	return p.Wait()
}

// anotherWorkspace returns a world on the same network.
func anotherWorkspace(w *e2e.World, t testing.TB) *e2e.World { return e2e.WorldOn(w.Net, t, w.Root) }

func TestPlantsDoNotRunOnTheHost(t *testing.T) {
	e2e.EachUser(t, func(first *e2e.World) {
		for _, p := range plants {
			first.TB.(*testing.T).Run(p.name, func(t *testing.T) {
				prepared := func() *e2e.World {
					w := anotherWorkspace(first, t)
					w.Write("~/.keep", "")
					w.Outside(trapPrelude + newRepository + p.before).Succeeds()
					return w
				}
				if control := prepared(); control.Outside(trapPrelude+p.script).Succeeds().Status != 0 || !hostRuns(control) {
					t.Fatal("the plant does not work even without postern")
				}
				w := prepared()
				// Some of them fail half-way, as a protected file can't be replaced.
				r := unwatched(w, trapPrelude+"set +e; "+p.script)
				if hostRuns(w) {
					t.Fatalf("the host ran it\n%s", r.Stderr)
				}
				if !r.Shows("Read-only file system") && !r.Shows("Device or resource busy") {
					r.Says("a change to ")
					w.WantLogged(audit.Event{Kind: audit.File, Decision: audit.Deny, Reason: audit.Protected})
				}
			})
		}
	})
}

func TestPresentHooksAreReadOnly(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		w.Write("~/.keep", "")
		w.Outside(newRepository + `echo 'exit 0' >.git/hooks/pre-commit`).Succeeds()
		for _, script := range []string{`trap_ .git/hooks/pre-commit`, `trap_ .git/hooks/post-commit`, `mv .git/hooks h`, `mv .git g`} {
			w.Inside(trapPrelude + script).Fails()
		}
		// So a change there is the user's own.
		r := w.StartShell()
		w.Outside(trapPrelude + `trap_ .git/hooks/pre-commit`).Succeeds()
		r.Wait().Omits("moved")
		if !hostRuns(w) {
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
	e2e.EachUser(t, func(first *e2e.World) {
		for _, present := range []bool{false, true} {
			w := anotherWorkspace(first, first.TB)
			w.Policy(`filesystem { protect = ["deploy/", "*.key"] }`)
			script, planted := "", 0
			for _, name := range protectedFiles {
				if present {
					w.Write(name, "# mine\n")
				}
				// What the policy names, and the policy itself, is read-only if it is there.
				if !present || name != "postern.hcl" && name != "deploy/run.sh" && name != "x/y.key" {
					planted++
				}
				script += fmt.Sprintf("mkdir -p $(dirname %s); echo '# planted' >%[1]s\n", name)
			}
			unwatched(w, script+"echo work >plain", "--trust").Succeeds().Says("a change to .claude/settings.json", "it is an agent's settings", "postern diff")
			want := ""
			if present {
				want = fmt.Sprint(len(protectedFiles), " # mine")
			}
			count := "cat " + strings.Join(protectedFiles, " ") + " 2>/dev/null | sort | uniq -c"
			w.Outside(count).Prints(want)
			w.Outside("cat plain; find . -name '*postern-*'").Prints("work")
			if got := strings.Count(w.Postern("diff").Succeeds().Stdout, "\n+# planted\n"); got != planted {
				w.Errorf("diff shows %d changes, want %d", got, planted)
			}
			w.Postern("apply").Succeeds().Says("can run later: .envrc.local")
			w.Outside(count).Says(fmt.Sprint(planted, " # planted"))
			w.Postern("diff").Exits(1).Says("no changes are held")
		}
	})
}

func exists(w *e2e.World, name string) bool {
	_, err := os.Lstat(w.Path(name))
	return err == nil
}

func awaitGone(w *e2e.World, name string) {
	w.Helper()
	w.Eventually(name+" is gone", func() bool { return !exists(w, name) })
}

// awaitInside repeats a line until it prints want.
func awaitInside(r e2e.Shell, line, want string) {
	r.Helper()
	r.Eventually(fmt.Sprintf("%s prints %q inside", line, want), func() bool { return strings.TrimSpace(r.Do(line).Stdout) == want })
}

// settle returns once postern has dealt with all that has happened so far: it has moved a later file aside.
func settle(r e2e.Shell) {
	r.Helper()
	r.Do(`mkdir -p tmp; echo x >tmp/.exrc`).Succeeds()
	awaitGone(r.World, "tmp/.exrc")
	r.Eventually("the marker is discarded", func() bool { return r.Postern("discard", "tmp/.exrc").Status == 0 })
	r.Do(`rmdir tmp`)
}

func TestProtectionWhileTheRunGoesOn(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		w.Write(".envrc", "mine\n")
		w.Write(".claude/settings.json", "{}\n")
		r := w.StartShell()
		r.Do(`echo one >.envrc; cat .envrc`).Prints("one")
		w.Outside("cat .envrc").Prints("mine")
		awaitHeld(w, "+one")
		r.Do(`mkdir -p a/b/x; echo {} >a/b/x/tasks.json; mv a/b/x a/b/.vscode`).Succeeds()
		awaitGone(w, "a/b/.vscode/tasks.json")
		r.Do(`ln -s x .zed`).Succeeds()
		awaitGone(w, ".zed")

		// What the user applies stays, and what they discard is gone inside too.
		r.Do(`echo two >.envrc; echo theirs >.claude/settings.json`).Succeeds()
		awaitHeld(w, "+two")
		awaitHeld(w, "+theirs")
		w.Postern("apply", ".envrc").Succeeds()
		w.Postern("discard").Succeeds()
		awaitInside(r, `cat .envrc .claude/settings.json`, "two\n{}")
		r.Do(`ln -s x .zed; rm .claude/settings.json`).Succeeds()
		r.Wait().Succeeds()
		w.Outside(`cat .envrc .claude/settings.json; ls -A`).Prints("two\n{}\n.claude\n.envrc\na")
	})
}

// killed runs a script inside, and then kills postern. Stopped, postern can't be quicker than the kill.
func killed(w *e2e.World, script string) {
	w.Helper()
	p := w.Start(w.Sandboxed("echo ready; read _; " + script + "\necho done; read _"))
	p.Expect("ready")
	w.Must(p.Cmd.Process.Signal(syscall.SIGSTOP))
	p.Proceed()
	p.Expect("done")
	w.Must(p.Cmd.Process.Kill())
	p.Wait()
}

func TestPlantsOfAKilledRunAreMovedAtTheNextStart(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		w.Write("~/.keep", "")
		w.Outside(newRepository + `rm -r .git/hooks; echo mine >.envrc`).Succeeds()
		killed(w, trapPrelude+`trap_ .git/hooks/pre-commit; trap_ x; git config core.fsmonitor "$PWD/x"
			git remote add origin https://git.test/a; echo theirs >.envrc; echo 'allow "a" { hosts = ["*"] }' >postern.hcl`)
		before := w.Outside(snapshot).Stdout
		w.Postern("diff").Succeeds().Says("+theirs", "fsmonitor", "a run that was killed may have left .git/hooks/pre-commit")
		if w.Outside(snapshot).Stdout != before || !exists(w, ".git/hooks/pre-commit") {
			w.Fatal("diff changed the workspace, or nothing was left to recover")
		}
		w.Inside("cat .envrc; git remote").Succeeds().Prints("theirs\norigin").Says("moved a change to .git/hooks/pre-commit", "a run that was killed left it")
		if w.Outside("cat .envrc").Prints("mine"); hostRuns(w) {
			w.Error("the host ran it")
		}
		w.Postern("apply").Succeeds()
		if !hostRuns(w) {
			w.Error("apply did not restore it")
		}
	})
}

func TestSecondRunDoesNotAdoptTheFirstOnesPlant(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	w.Write("~/.keep", "")
	first := w.Start(w.Sandboxed(`echo ready; read _; echo theirs >.mcp.json; echo done; read _`))
	first.Expect("ready")
	w.Must(first.Cmd.Process.Signal(syscall.SIGSTOP))
	first.Proceed()
	first.Expect("done")
	second := w.StartShell()
	w.Must(first.Cmd.Process.Signal(syscall.SIGCONT))
	first.Wait()
	second.Wait()
	w.Outside("ls -A").Prints("")
}

func TestOrdinaryGitWorkIsNotMovedAside(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		w.Write("~/.keep", "")
		w.Outside(newRepository + `set -e
			echo '# a comment' >>.git/config; git config core.editor vi
			echo main >.mcp.json; mkdir .vscode; echo {} >.vscode/tasks.json; git add .; git commit -qm main
			git checkout -qb other; echo between >.mcp.json; git commit -qam between; echo other >.mcp.json; git rm -qr .vscode; git commit -qam other
			git checkout -q main; echo two >file; git commit -qam two; git gc -q`).Succeeds()
		r := w.StartShell()
		for _, step := range []string{
			`git init -q --bare /tmp/origin; git remote add origin /tmp/origin; git push -qu origin main`,
			`echo more >>file; git stash -q`, `git stash pop -q`, `git stash -q`,
			`git checkout -q other`, `git checkout -q HEAD~1`, `git checkout -q other; git rebase -q main`,
			`git worktree add -q tree main; git clone -q . copy; git init -q fresh`,
			`git -c protocol.file.allow=always submodule -q add /tmp/origin sub`,
		} {
			r.Do("(set -e; " + step + ")").Succeeds()
			settle(r)
		}
		if said := r.Wait().Succeeds().Stderr; strings.Count(said, "postern: ") != 1 {
			w.Errorf("more than the marker was moved:\n%s", said)
		}
		w.Outside(`cat .mcp.json tree/.mcp.json sub/.mcp.json; git config branch.main.remote; git log -1 --format=%s main; git diff --stat; git -C sub status -s`).
			Prints("other\nmain\nmain\norigin\ntwo")

		// Only the setting that runs a program is taken out.
		unwatched(w, `git config user.name Other; git config core.pager less`).Says("git's settings (core.pager)")
		w.Outside(`git config user.name; git config core.editor; git config core.pager; grep comment .git/config`).Prints("Other\nvi\n# a comment")
	})
}

// Refs and objects are the sandbox's to write.
func TestContentThatTheRunCommittedIsNotBelieved(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	w.Write("~/.keep", "")
	w.Outside(newRepository + `echo mine >.mcp.json; git add .; git commit -qm two`).Succeeds()
	unwatched(w, `set -e; old=$(git rev-parse HEAD); echo theirs >.mcp.json; git commit -qam three; new=$(git rev-parse HEAD); git replace $old $new
		object() { echo .git/objects/$(echo $1 | cut -c1-2)/$(echo $1 | cut -c3-); }; cp -f $(object $new) $(object $old)`).Succeeds().Says("held a change to .mcp.json")
	w.Outside("cat .mcp.json").Prints("mine")
}

func TestSharedSettingsOfAWorktreeAreProtected(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	w.Write("~/.keep", "")
	w.Outside(newRepository + `git worktree add -q ../tree`).Succeeds()
	w.Cwd = w.Path("../tree")
	unwatched(w, trapPrelude+`trap_ x; git config core.fsmonitor "$PWD/x"`).Succeeds().Says("held a change to ../app/.git/config")
	if hostRuns(w) {
		t.Error("the host ran it")
	}
	if w.Postern("apply").Succeeds(); !hostRuns(w) {
		t.Error("apply did not restore it")
	}
}

func TestPlantsDeepInALargeWorkspace(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	w.Write("~/.keep", "")
	w.Outside(`set -e; seq 1500 | xargs touch; mkdir -p a/b/x a/b/c; echo {} >a/b/x/tasks.json; echo mine >a/b/c/.envrc`).Succeeds()
	w.Inside(`mv a/b/x a/b/.vscode`).Succeeds()
	w.Outside(`find a -type f`).Prints("a/b/c/.envrc")
	// Its directory does not change.
	w.Inside(`echo theirs >a/b/c/.envrc`).Succeeds()
	w.Outside(`cat a/b/c/.envrc`).Omits("theirs")
}

func TestFileEvents(t *testing.T) {
	e2e.EachUser(t, func(first *e2e.World) {
		for _, flags := range [][]string{nil, {"--review"}} {
			w := anotherWorkspace(first, first.TB)
			w.Write("~/.keep", "")
			w.Outside(newRepository + `mkdir -p src/old; touch src/a src/b src/same src/old/c`).Succeeds()
			const script = `echo x >>src/a; rm -r src/b src/old; mkdir -p new/dir; echo x >new/dir/n; chmod +x file; cat src/same; git add .; git commit -qm two`
			changes := func() (lines []string) {
				for _, e := range w.Events() {
					if e.Kind == audit.File {
						lines = append(lines, string(e.Change)+" "+e.Path)
					}
				}
				return slices.Sorted(slices.Values(lines))
			}
			if w.Inside("echo x >src/quiet", flags...).Succeeds(); changes() != nil {
				w.Error("files are recorded unasked")
			}
			w.Policy(`audit { record = ["file"] }`)
			w.Inside(script, flags...).Succeeds()
			if got, want := changes(), []string{"created new/dir/n", "deleted src/b", "deleted src/old/c", "modified file", "modified src/a"}; !slices.Equal(got, want) {
				w.Errorf("%v: got %q, want %q", flags, got, want)
			}
			if flags == nil {
				r := w.StartShell()
				r.Do("echo x >src/live").Succeeds()
				w.Eventually("the change is logged", func() bool { return slices.Contains(changes(), "created src/live") })
			}
		}
	})
}

func TestReadOnlyWorkspace(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		w.Write("~/.keep", "")
		w.Outside(newRepository).Succeeds()
		const writes = `for try in 'touch new' 'echo x >>file' 'chmod +x file' 'git branch b'; do (eval "$try") 2>/dev/null && echo wrote; done; git log --format=%s; touch /tmp/a ~/a`
		w.Policy(`filesystem { workspace = "read" }`)
		w.Write("postern.hcl", `filesystem { workspace = "write" }`)
		w.Inside(writes, "--trust").Succeeds().Prints("one")
		w.Inside(writes, "--trust", "--review").Succeeds().Prints("one")
		w.Policy("")
		w.Inside(writes, "--trust").Succeeds().Prints("wrote\nwrote\nwrote\nwrote\none")
	})
}

func TestHooksPathHoldsInANewWorktree(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	w.Write("~/.keep", "")
	w.Outside(newRepository + `mkdir ci; echo true >ci/post-commit; git add ci; git commit -qm two; git config core.hooksPath ci`).Succeeds()
	unwatched(w, trapPrelude+`git worktree add -q tree; trap_ tree/ci/pre-commit`).Succeeds().Says("moved a change to tree/ci/pre-commit")
	w.Outside(`ls tree/ci`).Prints("post-commit")
}

func TestWhatIsMovedAsideAndWhatIsNot(t *testing.T) {
	t.Parallel()
	first := e2e.NewWorld(t, false)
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
		w := anotherWorkspace(first, t)
		w.Write("~/.keep", "")
		w.Outside(newRepository + c.before).Succeeds()
		if r := w.Inside(c.script).Succeeds(); c.moved != "" {
			r.Says(c.moved, " aside")
		} else {
			r.Omits("postern:")
		}
		w.Outside(c.check).Prints(c.want)
		w.Inside("true").Succeeds().Omits("postern:")
	}
}

func awaitHeld(w *e2e.World, text string) {
	w.Helper()
	w.Eventually("diff shows "+text, func() bool { return strings.Contains(w.Postern("diff").Stdout, text) })
}
