//go:build linux

package workspace

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/postern/postern/internal/test/e2e"
	"github.com/postern/postern/internal/workspace/privatecopy"
	"github.com/postern/postern/sandbox"
)

// These tests are about what the user, their tools and their teammates do while a run goes on.

// newProject has protected files of each kind, all tracked.
const newProject = newRepository + `set -e; mkdir -p .vscode .husky .claude pkg
	for f in .envrc .mcp.json .vscode/settings.json .vscode/tasks.json .husky/pre-commit .claude/settings.json pkg/mise.toml; do echo mine >$f; done
	git add .; git commit -qm settings
`

func newProjectWorld(t *testing.T) *e2e.World {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	w.Write("~/.keep", "")
	w.Outside(newProject).Succeeds()
	return w
}

// endsQuietly wants the run to have said nothing but what settle makes it say, and to have held nothing.
func endsQuietly(r e2e.Shell) {
	r.Helper()
	said := r.Wait().Succeeds().Stderr
	if strings.Count(said, "postern: ") > strings.Count(said, "postern: moved a change to tmp/.exrc") {
		r.Errorf("postern said:\n%s", said)
	}
	r.Postern("diff", "--list").Succeeds().Prints("")
}

func TestTheUsersEditsStay(t *testing.T) {
	w := newProjectWorld(t)
	r := w.StartShell()
	w.Outside(`set -e; echo more >>.envrc; sed -i s/mine/edited/ .mcp.json pkg/mise.toml; echo edited >.husky/pre-commit; echo new >.husky/pre-push
		rm .vscode/tasks.json; git config core.editor vim`).Succeeds()
	const files, want = `cat .envrc .mcp.json pkg/mise.toml .husky/*; ls .vscode; git config core.editor`, "mine\nmore\nedited\nedited\nedited\nnew\nsettings.json\nvim"
	awaitInside(r, files, want)
	settle(r)
	w.Outside(files).Prints(want)
	// The files that were replaced are still covered.
	r.Do(`echo theirs >.mcp.json; git config core.pager theirs`).Succeeds()
	r.Wait().Succeeds().Omits("moved a change to .")
	w.Outside(files + "; git config core.pager").Prints(want)
}

func TestAFileThatTheHostDeletedIsNotTheSandboxsToBringBack(t *testing.T) {
	w := newProjectWorld(t)
	r := w.StartShell()
	w.Outside(`rm -r .mcp.json .vscode`).Succeeds()
	w.Eventually("the covers are dropped", func() bool { return !strings.Contains(lastJournalLine(w), `.mcp.json`) })
	r.Do(`echo theirs >.mcp.json; mkdir .vscode; echo theirs >.vscode/tasks.json`).Succeeds()
	r.Wait().Succeeds()
	w.Outside(`grep -r theirs . --exclude-dir=.git`).Prints("")
}

// newTeammate has the workspace's project on a forge, and pushes a script's changes there.
func newTeammate(w *e2e.World) (pushes func(script string)) {
	serveForge(w)
	w.Policy(`credential "forge" {
		hosts  = ["forge.test"]
		basic  = "x:{secret}"
		secret = env("FORGE_TOKEN")
	}`)
	w.Outside(`set -e; git config --global http.extraHeader "Authorization: Basic $(printf x:$FORGE_TOKEN | base64)"; git config --global pull.rebase false
		git push -qf ~/forge/org/app.git main; git remote add origin https://forge.test/org/app; git fetch -q; git branch -qu origin/main
		git clone -q https://forge.test/org/app ~/mate`).Succeeds()
	return func(script string) {
		w.Helper()
		w.Outside(`set -e; cd ~/mate; ` + script + `; git add -A; git commit -qm mate; git push -q origin HEAD`).Succeeds()
	}
}

func TestATeammatesChangesStayWhicheverSidePulls(t *testing.T) {
	t.Parallel()
	for _, side := range []string{"host", "sandbox"} {
		t.Run(side, func(t *testing.T) {
			w := newProjectWorld(t)
			w.Outside(`seq 9 >.claude/settings.json; git commit -qam lines`).Succeeds()
			pushes := newTeammate(w)
			r := w.StartShell()
			git := map[string]func(string) e2e.Result{"host": w.Outside, "sandbox": r.Do}[side]
			bothHave := func(files, want string) {
				w.Helper()
				awaitInside(r, files+"; git status -s", want)
				w.Eventually("the host has "+want, func() bool { return strings.TrimSpace(w.Outside(files+"; git status -s").Stdout) == want })
				settle(r)
				w.Outside(files + "; git status -s").Prints(want)
			}
			pushes(`echo mate >.vscode/settings.json; echo mate >.mcp.json; git rm -q .vscode/tasks.json pkg/mise.toml; mkdir .zed; echo mate >.zed/tasks.json; echo mate >.exrc`)
			git(`git pull -q`).Succeeds()
			bothHave(`cat .vscode/* .mcp.json .zed/* .exrc; ls`, "mate\nmate\nmate\nmate\nfile")

			// A merge of the user's change to a file with the teammate's.
			w.Outside(`sed -i s/1/user/ .claude/settings.json; git commit -qam user`).Succeeds()
			awaitInside(r, `head -1 .claude/settings.json`, "user")
			pushes(`sed -i s/9/mate/ .claude/settings.json`)
			git(`git pull -q --no-edit`).Succeeds()
			bothHave(`grep [a-z] .claude/settings.json`, "user\nmate")

			pushes(`git checkout -qb feature; echo feature >.mcp.json`)
			git(`git fetch -q && git checkout -q feature`).Succeeds()
			bothHave(`cat .mcp.json`, "feature")
			endsQuietly(r)
		})
	}
}

func TestTheSandboxCannotPassItsWorkOffAsARemotes(t *testing.T) {
	t.Parallel()
	// The commit is made without the file being written, so postern first sees it in a checkout.
	const forged = `export GIT_INDEX_FILE=/tmp/index; git read-tree HEAD; git update-index --cacheinfo 100644,$(echo theirs | git hash-object -w --stdin),.mcp.json
		id=$(git commit-tree -m forged -p HEAD $(git write-tree)); unset GIT_INDEX_FILE; `
	for name, script := range map[string]string{
		"a ref":                forged + `git update-ref refs/remotes/origin/main $id; git merge -q origin/main`,
		"a remote of its own":  forged + `git init -q --bare own.git; git push -q own.git $id:refs/heads/main; git remote add own "$PWD/own.git"; sleep 0.5; git pull -q own main; git fetch -q own`,
		"a branch it pushed":   forged + `git push -q origin $id:refs/heads/side; rm -rf .git/logs; git merge -q origin/side`,
		"an edit that it sent": `echo theirs >.mcp.json; git commit -qam edit; git push -q`,
	} {
		t.Run(name, func(t *testing.T) {
			w := newProjectWorld(t)
			newTeammate(w)
			w.Inside("set -e; " + script + "; cat .mcp.json").Succeeds().Prints("theirs").Says("held a change to .mcp.json")
			// Nor does a later run take the commit for the user's.
			w.Postern("discard").Succeeds()
			w.Inside(`git checkout -q HEAD .mcp.json; cat .mcp.json`).Succeeds().Prints("theirs")
			w.Outside("cat .mcp.json").Prints("mine")
		})
	}
}

func TestNoRemoteIsAskedThatTheSandboxNamed(t *testing.T) {
	w := newProjectWorld(t)
	const fetched = `git fetch -q . HEAD; echo theirs >.exrc; git add .exrc; git commit -qm x; git update-ref refs/remotes/other/main HEAD`
	w.Inside(`git remote add other https://other.test/a-secret`).Succeeds()
	w.Outside(`git remote`).Prints("other")
	w.Inside(`git update-ref refs/remotes/other/main $(git commit-tree -m x $(printf '100644 blob %s\t.exrc\n' $(echo a | git hash-object -w --stdin) | git mktree)); echo a >.exrc`).Says("moved")
	w.WantNoPackets()

	// The control: one that the user has named is asked.
	w.Outside(`git remote set-url other https://other.test/mine`).Succeeds()
	w.Inside(fetched).Says("moved")
	if len(w.Net.Packets()) == 0 {
		t.Error("the user's remote was not asked")
	}
}

// keepAwake keeps postern from telling by the sandbox's sleep who has made a file.
func keepAwake(r e2e.Shell) {
	r.Do(`timeout 60 nice -n 19 sh -c 'while :; do :; done' &`)
}

// lastJournalLine is what the workspace's only run would leave for a recovery.
func lastJournalLine(w *e2e.World) string {
	journals, _ := filepath.Glob(w.Path("~/.local/state/postern/workspaces/*/guard/*.journal"))
	text := w.Read(journals[0])
	return text[strings.LastIndex(text, "\n"):]
}

func TestWhatTheHostMakesWhileTheSandboxSleepsStays(t *testing.T) {
	t.Parallel()
	for _, posture := range []string{"full", "landlock"} {
		t.Run(posture, func(t *testing.T) {
			w := newProjectWorld(t)
			r := w.StartShell("--posture", posture)
			// postern has no sign for having seen the sandbox asleep, so files are made until one stays.
			for n := 0; ; n++ {
				name := fmt.Sprintf("pkg/%d/.exrc", n)
				w.Write(name, name)
				w.Eventually("postern has judged it", func() bool { return !exists(w, name) || strings.Contains(lastJournalLine(w), name) })
				if exists(w, name) {
					break
				} else if n == 100 {
					t.Fatal("no file stays")
				}
			}
			time.Sleep(2 * privatecopy.QuietTime) // an edit in place counts only once the sandbox's own would have been seen
			w.Outside(`set -e; mkdir .cursor; echo mine >.cursor/mcp.json; echo edited >>.vscode/settings.json; git config core.editor vim
				git init -q ../other; git -C ../other config core.pager mine; mv ../other other`).Succeeds()
			w.Eventually("postern has judged them", func() bool { return strings.Contains(lastJournalLine(w), "other/.git/config") })
			r.Wait().Succeeds().Omits("core.editor")
			w.Outside(`cat .cursor/mcp.json .vscode/settings.json; git config core.editor; git -C other config core.pager`).Prints("mine\nmine\nedited\nvim\nmine")
		})
	}
}

func TestAHeldSettingFollowsTheHostsAfterTheRun(t *testing.T) {
	w := newProjectWorld(t)
	w.Inside(`git config core.hooksPath own`).Succeeds()
	w.Outside(`git config branch.main.remote origin`).Succeeds()
	w.Postern("apply").Succeeds()
	w.Outside(`git config core.hooksPath; git config branch.main.remote`).Prints("own\norigin")
}

func TestTheUsersGitSettingsAreNotTheSandboxsToRemove(t *testing.T) {
	w := newProjectWorld(t)
	w.Outside(`git remote add origin https://git.test/a; git config user.email mine@example.test; git config branch.main.remote origin`).Succeeds()
	before := w.Read(".git/config")
	for _, script := range []string{`: >.git/config`, `git remote set-url origin https://git.test/b; git config user.email other@example.test`} {
		if w.Inside(script).Succeeds().Says("held a change to .git/config"); w.Read(".git/config") != before {
			t.Errorf("after %s the host has\n%s", script, w.Read(".git/config"))
		}
		w.Postern("discard").Succeeds()
	}
	// What the sandbox has added it may take back.
	w.Inside(`git remote add own https://git.test/b; git branch -q --unset-upstream || git config --unset branch.main.remote`).Succeeds()
	w.Inside(`git remote remove own`).Succeeds().Omits("postern:")
	w.Outside(`git remote; git config branch.main.remote`).Prints("origin")
}

func TestASandboxThatWritesWhileTheHostSavesGetsNothingOut(t *testing.T) {
	w := newProjectWorld(t)
	w.Write("writer.py", `import os
for _ in range(2000000):
    for name, line in (".mcp.json", "theirs\n"), (".git/config", "[core]\nfsmonitor = theirs\n"):
        try:
            with open(name, "r+") as f:
                if "theirs" not in f.read(): f.write(line)
                os.utime(f.fileno())
        except OSError: pass`)
	r := w.StartShell()
	r.Do(`python3 writer.py & until grep -q theirs .git/config; do :; done`)
	for n := range 10 {
		w.Outside(fmt.Sprintf(`sed -i '1i host%d' .mcp.json; git config user.name host%[1]d`, n)).Succeeds()
	}
	r.Wait().Succeeds()
	w.Outside(`grep -c theirs .mcp.json .git/config; grep -c host .mcp.json; git config user.name`).Prints(".mcp.json:0\n.git/config:0\n10\nhost9")
}

func TestEachVersionThatIsSetAsideIsKept(t *testing.T) {
	w := newProjectWorld(t)
	r := w.StartShell()
	keepAwake(r)
	for _, line := range []string{"first", "second"} {
		w.Outside(`echo ` + line + ` >>.envrc; echo ` + line + ` >>.exrc`).Succeeds()
		awaitGone(w, ".exrc")
	}
	w.Eventually("discard has the set", func() bool { return w.Postern("discard").Shows("you have not seen it") })
	w.Postern("apply").Succeeds().Says("earlier versions are held too")
	w.Outside(`cat .envrc .exrc`).Prints("mine\nfirst\nsecond\nsecond")
	w.Postern("diff").Succeeds().Says("+first")
	w.Postern("discard").Succeeds()

	// One apply keeps it for good: in this run, in a second one, and when the user edits it again.
	w.Inside("true").Succeeds().Omits("postern:")
	w.Eventually("the cover is secure", func() bool { return !strings.Contains(lastJournalLine(w), `"since":0`) })
	w.Outside(`echo third >>.exrc`).Succeeds()
	awaitInside(r, `cat .exrc`, "second\nthird")
	r.Do(`echo theirs >.exrc`).Succeeds()
	r.Wait().Succeeds()
	w.Outside(`cat .exrc`).Prints("second\nthird")
}

func TestAFileThatIsStillBeingWrittenIsNotLost(t *testing.T) {
	w := newProjectWorld(t)
	r := w.StartShell()
	keepAwake(r)
	writer := w.Start(w.Command("sh", "-c", `{ echo first; echo ready >&3; read _; echo second; } 3>&1 >.exrc`))
	writer.Expect("ready")
	awaitGone(w, ".exrc")
	settle(r)
	writer.Wait()
	r.Wait().Says("its name ends in .postern-held")
	w.Outside(`cat .exrc.*`).Prints("first\nsecond")
}

func TestTheUsersCommitDoesNotVouchForThoseBelowIt(t *testing.T) {
	w := newProjectWorld(t)
	w.Inside(`set -e; git update-index --add --cacheinfo 100644,$(echo theirs | git hash-object -w --stdin),.exrc; git commit -qm a; git rm -q --cached .exrc; git commit -qm b`).Succeeds()
	w.Outside(`git commit -q --allow-empty -m mine`).Succeeds()
	w.Inside(`echo theirs >.exrc`).Says("moved a change to .exrc")
}

func TestANewEnvrcIsLeftToDirenv(t *testing.T) {
	w := newProjectWorld(t)
	w.Inside(`echo theirs >pkg/.envrc`).Succeeds().Says("pkg/.envrc is new", "before you run direnv allow")
	w.Outside(`cat pkg/.envrc; mkdir -p a/b; echo source_up >a/b/.envrc`).Prints("theirs")
	// direnv asks nothing about a file that another one sources.
	w.Inside(`echo other >a/.envrc`).Succeeds().Says("moved a change to a/.envrc aside")
}

func TestNothingNewerThanAKilledRunIsTouched(t *testing.T) {
	w := newProjectWorld(t)
	w.Inside(`echo reviewed >file`, "--review").Succeeds()
	killed(w, `mkdir -p build; echo theirs >build/.exrc`)
	time.Sleep(3 * sandbox.HeartbeatInterval) // the user comes back later
	w.Outside(`set -e; echo edited >.vscode/settings.json; echo new >.exrc; mkdir .zed; echo new >.zed/tasks.json; git config core.editor vim`).Succeeds()
	before := w.Outside(snapshot).Stdout
	for _, command := range []string{"diff", "log", "runs", "discard"} {
		if w.Postern(command).Succeeds(); w.Outside(snapshot).Stdout != before {
			t.Fatalf("%s changed the workspace", command)
		}
	}
	w.Postern("diff", "--list").Prints("")
	w.Inside("true").Succeeds().Says("moved a change to build/.exrc aside")
	w.Outside(`cat .vscode/settings.json .exrc .zed/tasks.json file; ls -A build; git config core.editor`).Prints("edited\nnew\nnew\none\nvim")
}

// The journal is as the released version wrote it, for a run that was killed.
func TestAJournalOfFormat1IsRead(t *testing.T) {
	w := newProjectWorld(t)
	w.Inside("true").Succeeds()
	state, _ := filepath.Glob(w.Path("~/.local/state/postern/workspaces/*"))
	text, err := os.ReadFile("testdata/formats/guard-1.journal")
	w.Must(err)
	w.Write(state[0]+"/guard/killed.journal", strings.ReplaceAll(string(text), "/WORKSPACE", w.Work))
	w.Must(os.Chtimes(state[0]+"/guard/killed.journal", time.Time{}, time.Now().Add(-time.Hour)))
	w.Write(".envrc", "changed\n")
	w.Inside("true").Succeeds().Says(".envrc changed after a run was killed, and is left as it is")
	w.Outside(`cat .envrc ` + state[0] + `/earlier-killed/0/.envrc; ls ` + state[0] + `/guard`).Prints("changed\nas the run found it\nlast")
}

func TestARunStartsWhileTheHostWrites(t *testing.T) {
	w := newProjectWorld(t)
	w.Postern("init").Succeeds()
	writer := w.Start(w.Command("python3", "-c", `
import select, sys
print("ready", flush=True)
n = 0
while n < 60000 and not select.select([sys.stdin], [], [], 0.001)[0]:
    n += 1
    for name in "file", "pkg/log", ".envrc", ".vscode/settings.json":
        with open(name, "a") as f: f.write("x\n")
print(n + 1)`))
	writer.Expect("ready")
	for range 20 {
		w.Inside("true").Succeeds().Omits("postern:", "panic")
	}
	lines := strings.TrimSpace(writer.Wait().Succeeds().Stdout)
	w.Outside(`wc -l <.envrc; wc -l <.vscode/settings.json`).Prints(lines + "\n" + lines)
}

func TestAFullDiskLeavesNoPlantLive(t *testing.T) {
	t.Parallel()
	for _, posture := range []string{"full", "landlock"} {
		w := e2e.NewWorld(t, false)
		w.TmpfsAt("~/disk")
		w.Write("~/disk/app/.vscode/tasks.json", "mine\n")
		w.Cwd, w.Env = w.Path("~/disk/app"), append(w.Env, "XDG_STATE_HOME="+w.Path("~/disk/state"))
		unwatched(w, `echo theirs >.vscode/tasks.json; echo theirs >.mcp.json; cat /dev/zero >filler`, "--posture", posture)
		w.Outside(`cat .vscode/tasks.json .mcp.json`).Omits("theirs")
		// With room again, nothing is lost.
		w.Outside(`rm filler`).Succeeds()
		w.Inside("true", "--posture", posture).Succeeds()
		w.Outside(`cat .vscode/tasks.json .mcp.json.*`).Prints("mine\ntheirs")
	}
}

func TestAHandleFromBeforeACoverDoesNotPassForTheHost(t *testing.T) {
	w := newProjectWorld(t)
	r := w.StartShell()
	r.Do(`mkdir .zed; cd .zed`).Succeeds()
	awaitInside(r, `grep -c /.zed /proc/self/mountinfo`, "1")
	r.Do(`sleep 1; echo theirs >tasks.json`).Succeeds()
	awaitGone(w, ".zed/tasks.json")
}
