//go:build linux

package e2e

import (
	"os"
	"path/filepath"
	"testing"
)

const (
	addWorktree = "git worktree add -q ../feature"
	grantAdvice = "add it to write in the policy's filesystem block"
	homeStore   = "~/.local/state/postern/workspaces/*/home"
)

// repositoryAt moves the world's workspace, and makes a repository with one commit there.
func (w *world) repositoryAt(path string) {
	w.Helper()
	w.need("git")
	w.own(w.home)
	w.outside("mkdir -p " + w.path(path)).succeeds()
	w.cwd = w.path(path)
	w.outside("git init -q && echo text >file && git add . && git -c user.name=a -c user.email=a@a.test commit -qm first").succeeds()
}

func TestAWriteBesideTheWorkspaceFails(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ name, path, policy, writable string }{
		{"in the home", "~/code/app", "", "~/.config/a"},
		{"deep in the home", "~/src/example.com/team/app", "", "~/.cache/a"},
		{"ephemeral home", "~/code/app", `home = "ephemeral"`, "~/.config/a"},
		{"in GOPATH", "~/go/src/app", "", "~/go/pkg/mod"},
		{"in a dot-directory", "~/.codex/worktrees/1a/app", "", "~/.codex/sessions"},
		{"under tmp", "~/../projects/app", "", "/tmp/a ~/.config/a"},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, false)
			w.repositoryAt(c.path)
			w.policy("filesystem {\n" + c.policy + "\n}")
			w.refusesWritesBeside()
			w.inside("mkdir -p " + c.writable).succeeds().omits("postern:")

			// The remedy works, and opens nothing else.
			w.outside("mkdir ../feature").succeeds()
			w.policy("filesystem {\nwrite = [\"../feature\"]\n" + c.policy + "\n}")
			w.inside("git worktree add -q --detach ../feature && ! mkdir ../other").succeeds().omits("postern:")
			w.outside("git -C ../feature status -s && cat ../feature/file").succeeds().prints("text")
		})
	}
}

func (w *world) refusesWritesBeside() {
	w.Helper()
	w.postern("run", "--", "git", "worktree", "add", "../feature").exits(128).says("Read-only file system", "/feature, which is outside the workspace", grantAdvice)
	w.inside("echo text >../notes.md").fails().says("/notes.md, which is outside the workspace")
	w.inside("cat ../READ-ONLY.txt").succeeds().says(`write = ["../NAME"]`)
	w.inside(hookScript("postern", "claude-code", fileCall("Write", "../notes.md"))).answers("claude-code", "deny").says("read or write in the policy's filesystem block")
	w.outside("git worktree list | wc -l").prints("1")
}

func TestTheGrantIsNamedOnlyWithEvidence(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	w.write("../docs/a", "text")
	w.policy(`filesystem { read = ["../docs"] }`)
	for _, script := range []string{"false", "ls ../other; true", "cat ../docs/b", "cat ../app/absent", "ls ~/code; false", "cat ../../absent"} {
		w.inside(script).omits("postern:")
	}
	w.inside("mkdir ~/code/other", "--quiet").fails().omits("postern:")
	w.inside("mkdir ~/code/other").fails().says("the command names ~/code/other,")
	w.inside("mkdir '../a\x1b[2J'").fails().says("the command names").omits("\x1b")
}

func TestAGrantOfTheParentLeavesNoFence(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	w.repositoryAt("~/code/app")
	w.policy(`filesystem { read = ["~/code"] }`)
	w.inside("ls ..; mkdir ../feature").fails().prints("app")
	w.policy(`filesystem { write = ["~/code"] }`)
	w.inside(addWorktree + "; ls ..").succeeds().prints("app\nfeature").omits("postern:")
	w.outside("cat ../feature/file").prints("text")
}

func TestAWorkspaceElsewhereNamesTheGrant(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	w.net.ReplaceDir("/srv", map[string]string{"projects/app/file": ""})
	w.own(w.work)
	w.root = true
	w.outside("chown -R --reference=. /srv/projects").succeeds()
	w.root = false
	w.repositoryAt("/srv/projects/app")
	w.outside("mkdir ../control").succeeds()
	w.refusesWritesBeside()
}

func TestAWorkspaceDirectlyInTheHome(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	w.repositoryAt("~/app")
	w.inside("mkdir ~/.tool && echo a >~/.tool/a && echo a >~/.toolrc").succeeds().omits("postern:")
	w.inside(addWorktree).says("written to the private home", ": ~/feature\n", grantAdvice)
	w.outside("cat " + homeStore + "/feature/file").prints("text")
	w.inside(hookScript("postern", "claude-code", fileCall("Write", "../notes.md"))).answers("claude-code", "deny")
	w.inside(hookScript("postern", "claude-code", fileCall("Write", "../.toolrc"))).answers("claude-code", "")
}

func TestAWorkspaceDirectlyInTmp(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	dir := "/tmp/" + filepath.Base(w.dir) + "-app"
	w.Cleanup(func() { os.RemoveAll(dir) })
	w.repositoryAt(dir)
	w.inside("mkdir /tmp/build && echo a >/tmp/build/a").succeeds().omits("postern:")
	w.inside(addWorktree).says("dropped with the sandbox's own /tmp: /tmp/feature\n", grantAdvice)
}

func TestNewDocumentsInThePrivateHomeAreNamedOnce(t *testing.T) {
	t.Parallel()
	const script = `cd; mkdir -p go/pkg .cache reports/2026 empty; for f in go/pkg/a .cache/a .profile notes.md reports/2026/a lib/draft; do echo a >$f; done`
	for _, c := range []struct{ name, home, where string }{
		{"private", "private", "/home on the host: "},
		{"ephemeral", "ephemeral", "dropped with the ephemeral home: "},
	} {
		for posture, run := range map[string]func(*world, string, ...string) result{"full": (*world).inside, "landlock": (*world).landlocked} {
			t.Run(c.name+" "+posture, func(t *testing.T) {
				t.Parallel()
				w := newWorld(t, false)
				w.write("~/lib/shared/a", "text")
				w.write("~/todo", "text")
				w.policy("filesystem {\nwrite = [\"~/lib/shared\"]\nread = [\"~/todo\"]\nhome = \"" + c.home + "\"\n}")
				run(w, "echo a >~/lib/shared/new; echo a >new").succeeds().omits(c.where)
				run(w, script).succeeds().says(c.where + "~/lib/draft, ~/notes.md, ~/reports\n")
				run(w, "true").succeeds().omits(c.where)
			})
		}
	}
}

func TestTheListOfDocumentsIsShortAndPrintable(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	w.inside("mkdir ~/reports; echo a >~/reports/old").says(": ~/reports\n")
	w.inside("echo b >>~/reports/old; echo a >~/reports/new").says(": ~/reports/new\n")
	w.inside(`cd; for f in "$(printf 'a\033[2J')" b c d e f g; do echo a >"$f"; done; mkfifo pipe; ln -s /etc link`).succeeds().says("~/e and 2 more").omits("\x1b")
}

func TestFilesOfEarlierRunsBesideTheWorkspaceAreKept(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	w.inside("true").succeeds()
	w.outside("cd " + homeStore + " && mkdir -p code/app code/lib && touch code/mounted").succeeds()
	w.inside("true").succeeds().omits("postern:") // mount points are nobody's files
	w.outside("cd " + homeStore + " && mkdir code/feature && echo work >code/feature/file").succeeds()
	w.inside("ls ..").prints("READ-ONLY.txt\napp").says("earlier runs wrote files beside the workspace", "/home/code\n")
	w.inside("true").succeeds().omits("postern:")
	w.outside("cat " + homeStore + "/code/feature/file").prints("work")
}

func TestAWriteBesideTheWorkspaceFailsInTheLandlockPosture(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	w.landlocked("mkdir ../feature").fails().says("the command names ~/code/feature,", grantAdvice)
	w.landlocked("mkdir feature").succeeds().omits("the command names")
}
