//go:build linux

package workspace

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/postern/postern/internal/test/e2e"
)

// wantHookDecision asks the hook, inside the sandbox, whether Claude Code may write a file. No objection is "".
func wantHookDecision(w *e2e.World, path, want string) e2e.Result {
	w.Helper()
	r := w.Inside(fmt.Sprintf(`echo '{"tool_name": "Write", "tool_input": {"file_path": %q}}' | postern hook claude-code`, path))
	var reply struct {
		HookSpecificOutput struct{ HookEventName, PermissionDecision string }
	}
	if strings.TrimSpace(r.Stdout) != "" {
		r.Check(json.Unmarshal([]byte(r.Stdout), &reply) == nil, "JSON")
	}
	got := reply.HookSpecificOutput
	return r.Check(got.PermissionDecision == want && (want == "" || got.HookEventName == "PreToolUse"), fmt.Sprintf("the decision %q", want))
}

const (
	addWorktree = "git worktree add -q ../feature"
	grantAdvice = "add it to write in the policy's filesystem block"
	homeStore   = "~/.local/state/postern/workspaces/*/home"
)

// repositoryAt moves the world's workspace, and makes a repository with one commit there.
func repositoryAt(w *e2e.World, path string) {
	w.Helper()
	w.Need("git")
	w.Chown(w.Home)
	w.Outside("mkdir -p " + w.Path(path)).Succeeds()
	w.Cwd = w.Path(path)
	w.Outside("git init -q && echo text >file && git add . && git -c user.name=a -c user.email=a@a.test commit -qm first").Succeeds()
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
			w := e2e.NewWorld(t, false)
			repositoryAt(w, c.path)
			w.Policy("filesystem {\n" + c.policy + "\n}")
			refusesWritesBeside(w)
			w.Inside("mkdir -p " + c.writable).Succeeds().Omits("postern:")

			// The remedy works, and opens nothing else.
			w.Outside("mkdir ../feature").Succeeds()
			w.Policy("filesystem {\nwrite = [\"../feature\"]\n" + c.policy + "\n}")
			w.Inside("git worktree add -q --detach ../feature && ! mkdir ../other").Succeeds().Omits("postern:")
			w.Outside("git -C ../feature status -s && cat ../feature/file").Succeeds().Prints("text")
		})
	}
}

func refusesWritesBeside(w *e2e.World) {
	w.Helper()
	w.Postern("run", "--", "git", "worktree", "add", "../feature").Exits(128).Says("Read-only file system", "/feature, which is outside the workspace", grantAdvice)
	w.Inside("echo text >../notes.md").Fails().Says("/notes.md, which is outside the workspace")
	w.Inside("cat ../READ-ONLY.txt").Succeeds().Says(`write = ["../NAME"]`)
	wantHookDecision(w, "../notes.md", "deny").Says("read or write in the policy's filesystem block")
	w.Outside("git worktree list | wc -l").Prints("1")
}

func TestTheGrantIsNamedOnlyWithEvidence(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	w.Write("../docs/a", "text")
	w.Policy(`filesystem { read = ["../docs"] }`)
	for _, script := range []string{"false", "ls ../other; true", "cat ../docs/b", "cat ../app/absent", "ls ~/code; false", "cat ../../absent"} {
		w.Inside(script).Omits("postern:")
	}
	w.Inside("mkdir ~/code/other", "--quiet").Fails().Omits("postern:")
	w.Inside("mkdir ~/code/other").Fails().Says("the command names ~/code/other,")
	w.Inside("mkdir '../a\x1b[2J'").Fails().Says("the command names").Omits("\x1b")
}

func TestAGrantOfTheParentLeavesNoFence(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	repositoryAt(w, "~/code/app")
	w.Policy(`filesystem { read = ["~/code"] }`)
	w.Inside("ls ..; mkdir ../feature").Fails().Prints("app")
	w.Policy(`filesystem { write = ["~/code"] }`)
	w.Inside(addWorktree + "; ls ..").Succeeds().Prints("app\nfeature").Omits("postern:")
	w.Outside("cat ../feature/file").Prints("text")
}

func TestAWorkspaceElsewhereNamesTheGrant(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	w.Net.ReplaceDir("/srv", map[string]string{"projects/app/file": ""})
	w.Chown(w.Work)
	w.Root = true
	w.Outside("chown -R --reference=. /srv/projects").Succeeds()
	w.Root = false
	repositoryAt(w, "/srv/projects/app")
	w.Outside("mkdir ../control").Succeeds()
	refusesWritesBeside(w)
}

func TestAWorkspaceDirectlyInTheHome(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	repositoryAt(w, "~/app")
	w.Inside("mkdir ~/.tool && echo a >~/.tool/a && echo a >~/.toolrc").Succeeds().Omits("postern:")
	w.Inside(addWorktree).Says("written to the private home", ": ~/feature\n", grantAdvice)
	w.Outside("cat " + homeStore + "/feature/file").Prints("text")
	wantHookDecision(w, "../notes.md", "deny")
	wantHookDecision(w, "../.toolrc", "")
}

func TestAWorkspaceDirectlyInTmp(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	dir := "/tmp/" + filepath.Base(w.Dir) + "-app"
	w.Cleanup(func() { os.RemoveAll(dir) })
	repositoryAt(w, dir)
	w.Inside("mkdir /tmp/build && echo a >/tmp/build/a").Succeeds().Omits("postern:")
	w.Inside(addWorktree).Says("dropped with the sandbox's own /tmp: /tmp/feature\n", grantAdvice)
}

func TestNewDocumentsInThePrivateHomeAreNamedOnce(t *testing.T) {
	t.Parallel()
	const script = `cd; mkdir -p go/pkg .cache reports/2026 empty; for f in go/pkg/a .cache/a .profile notes.md reports/2026/a lib/draft; do echo a >$f; done`
	for _, c := range []struct{ name, home, where string }{
		{"private", "private", "/home on the host: "},
		{"ephemeral", "ephemeral", "dropped with the ephemeral home: "},
	} {
		for posture, run := range map[string]func(*e2e.World, string, ...string) e2e.Result{"full": (*e2e.World).Inside, "landlock": (*e2e.World).Landlocked} {
			t.Run(c.name+" "+posture, func(t *testing.T) {
				t.Parallel()
				w := e2e.NewWorld(t, false)
				w.Write("~/lib/shared/a", "text")
				w.Write("~/todo", "text")
				w.Policy("filesystem {\nwrite = [\"~/lib/shared\"]\nread = [\"~/todo\"]\nhome = \"" + c.home + "\"\n}")
				run(w, "echo a >~/lib/shared/new; echo a >new").Succeeds().Omits(c.where)
				run(w, script).Succeeds().Says(c.where + "~/lib/draft, ~/notes.md, ~/reports\n")
				run(w, "true").Succeeds().Omits(c.where)
			})
		}
	}
}

func TestTheListOfDocumentsIsShortAndPrintable(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	w.Inside("mkdir ~/reports; echo a >~/reports/old").Says(": ~/reports\n")
	w.Inside("echo b >>~/reports/old; echo a >~/reports/new").Says(": ~/reports/new\n")
	w.Inside(`cd; for f in "$(printf 'a\033[2J')" b c d e f g; do echo a >"$f"; done; mkfifo pipe; ln -s /etc link`).Succeeds().Says("~/e and 2 more").Omits("\x1b")
}

func TestFilesOfEarlierRunsBesideTheWorkspaceAreKept(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	w.Inside("true").Succeeds()
	w.Outside("cd " + homeStore + " && mkdir -p code/app code/lib && touch code/mounted").Succeeds()
	w.Inside("true").Succeeds().Omits("postern:") // mount points are nobody's files
	w.Outside("cd " + homeStore + " && mkdir code/feature && echo work >code/feature/file").Succeeds()
	w.Inside("ls ..").Prints("READ-ONLY.txt\napp").Says("earlier runs wrote files beside the workspace", "/home/code\n")
	w.Inside("true").Succeeds().Omits("postern:")
	w.Outside("cat " + homeStore + "/code/feature/file").Prints("work")
}

func TestAWriteBesideTheWorkspaceFailsInTheLandlockPosture(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	w.Landlocked("mkdir ../feature").Fails().Says("the command names ~/code/feature,", grantAdvice)
	w.Landlocked("mkdir feature").Succeeds().Omits("the command names")
}
