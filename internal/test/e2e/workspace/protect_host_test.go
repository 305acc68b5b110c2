//go:build linux

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/postern/postern/internal/workspace/privatecopy"
	"github.com/postern/postern/sandbox"
)

// These tests are about what the user, their tools and their teammates do while a run goes on.

// newProject has protected files of each kind, all tracked.
const newProject = newRepository + `set -e; mkdir -p .vscode .husky .claude pkg
	for f in .envrc .mcp.json .vscode/settings.json .vscode/tasks.json .husky/pre-commit .claude/settings.json pkg/mise.toml; do echo mine >$f; done
	git add .; git commit -qm settings
`

func newProjectWorld(t *testing.T) *world {
	t.Parallel()
	w := newWorld(t, false)
	w.write("~/.keep", "")
	w.outside(newProject).succeeds()
	return w
}

// endsQuietly wants the run to have said nothing but what settle makes it say, and to have held nothing.
func (r liveRun) endsQuietly() {
	r.Helper()
	said := r.wait().succeeds().stderr
	if strings.Count(said, "postern: ") > strings.Count(said, "postern: moved a change to tmp/.exrc") {
		r.Errorf("postern said:\n%s", said)
	}
	r.postern("diff", "--list").succeeds().prints("")
}

func TestTheUsersEditsStay(t *testing.T) {
	w := newProjectWorld(t)
	r := w.liveRun()
	w.outside(`set -e; echo more >>.envrc; sed -i s/mine/edited/ .mcp.json pkg/mise.toml; echo edited >.husky/pre-commit; echo new >.husky/pre-push
		rm .vscode/tasks.json; git config core.editor vim`).succeeds()
	const files, want = `cat .envrc .mcp.json pkg/mise.toml .husky/*; ls .vscode; git config core.editor`, "mine\nmore\nedited\nedited\nedited\nnew\nsettings.json\nvim"
	r.await(files, want)
	r.settle()
	w.outside(files).prints(want)
	// The files that were replaced are still covered.
	r.do(`echo theirs >.mcp.json; git config core.pager theirs`).succeeds()
	r.wait().succeeds().omits("moved a change to .")
	w.outside(files + "; git config core.pager").prints(want)
}

func TestAFileThatTheHostDeletedIsNotTheSandboxsToBringBack(t *testing.T) {
	w := newProjectWorld(t)
	r := w.liveRun()
	w.outside(`rm -r .mcp.json .vscode`).succeeds()
	w.eventually("the covers are dropped", func() bool { return !strings.Contains(w.lastJournalLine(), `.mcp.json`) })
	r.do(`echo theirs >.mcp.json; mkdir .vscode; echo theirs >.vscode/tasks.json`).succeeds()
	r.wait().succeeds()
	w.outside(`grep -r theirs . --exclude-dir=.git`).prints("")
}

// teammate has the workspace's project on a forge, and pushes a script's changes there.
func (w *world) teammate() (pushes func(script string)) {
	w.serveForge()
	w.policy(`credential "forge" {
		hosts  = ["forge.test"]
		basic  = "x:{secret}"
		secret = env("FORGE_TOKEN")
	}`)
	w.outside(`set -e; git config --global http.extraHeader "Authorization: Basic $(printf x:$FORGE_TOKEN | base64)"; git config --global pull.rebase false
		git push -qf ~/forge/org/app.git main; git remote add origin https://forge.test/org/app; git fetch -q; git branch -qu origin/main
		git clone -q https://forge.test/org/app ~/mate`).succeeds()
	return func(script string) {
		w.Helper()
		w.outside(`set -e; cd ~/mate; ` + script + `; git add -A; git commit -qm mate; git push -q origin HEAD`).succeeds()
	}
}

func TestATeammatesChangesStayWhicheverSidePulls(t *testing.T) {
	t.Parallel()
	for _, side := range []string{"host", "sandbox"} {
		t.Run(side, func(t *testing.T) {
			w := newProjectWorld(t)
			w.outside(`seq 9 >.claude/settings.json; git commit -qam lines`).succeeds()
			pushes := w.teammate()
			r := w.liveRun()
			git := map[string]func(string) result{"host": w.outside, "sandbox": r.do}[side]
			bothHave := func(files, want string) {
				w.Helper()
				r.await(files+"; git status -s", want)
				w.eventually("the host has "+want, func() bool { return strings.TrimSpace(w.outside(files+"; git status -s").stdout) == want })
				r.settle()
				w.outside(files + "; git status -s").prints(want)
			}
			pushes(`echo mate >.vscode/settings.json; echo mate >.mcp.json; git rm -q .vscode/tasks.json pkg/mise.toml; mkdir .zed; echo mate >.zed/tasks.json; echo mate >.exrc`)
			git(`git pull -q`).succeeds()
			bothHave(`cat .vscode/* .mcp.json .zed/* .exrc; ls`, "mate\nmate\nmate\nmate\nfile")

			// A merge of the user's change to a file with the teammate's.
			w.outside(`sed -i s/1/user/ .claude/settings.json; git commit -qam user`).succeeds()
			r.await(`head -1 .claude/settings.json`, "user")
			pushes(`sed -i s/9/mate/ .claude/settings.json`)
			git(`git pull -q --no-edit`).succeeds()
			bothHave(`grep [a-z] .claude/settings.json`, "user\nmate")

			pushes(`git checkout -qb feature; echo feature >.mcp.json`)
			git(`git fetch -q && git checkout -q feature`).succeeds()
			bothHave(`cat .mcp.json`, "feature")
			r.endsQuietly()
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
			w.teammate()
			w.inside("set -e; " + script + "; cat .mcp.json").succeeds().prints("theirs").says("held a change to .mcp.json")
			// Nor does a later run take the commit for the user's.
			w.postern("discard").succeeds()
			w.inside(`git checkout -q HEAD .mcp.json; cat .mcp.json`).succeeds().prints("theirs")
			w.outside("cat .mcp.json").prints("mine")
		})
	}
}

func TestNoRemoteIsAskedThatTheSandboxNamed(t *testing.T) {
	w := newProjectWorld(t)
	const fetched = `git fetch -q . HEAD; echo theirs >.exrc; git add .exrc; git commit -qm x; git update-ref refs/remotes/other/main HEAD`
	w.inside(`git remote add other https://other.test/a-secret`).succeeds()
	w.outside(`git remote`).prints("other")
	w.inside(`git update-ref refs/remotes/other/main $(git commit-tree -m x $(printf '100644 blob %s\t.exrc\n' $(echo a | git hash-object -w --stdin) | git mktree)); echo a >.exrc`).says("moved")
	w.silent()

	// The control: one that the user has named is asked.
	w.outside(`git remote set-url other https://other.test/mine`).succeeds()
	w.inside(fetched).says("moved")
	if len(w.net.Packets()) == 0 {
		t.Error("the user's remote was not asked")
	}
}

// keepAwake keeps postern from telling by the sandbox's sleep who has made a file.
func (r liveRun) keepAwake() {
	r.do(`timeout 60 nice -n 19 sh -c 'while :; do :; done' &`)
}

// lastJournalLine is what the workspace's only run would leave for a recovery.
func (w *world) lastJournalLine() string {
	journals, _ := filepath.Glob(w.path("~/.local/state/postern/workspaces/*/guard/*.journal"))
	text := w.read(journals[0])
	return text[strings.LastIndex(text, "\n"):]
}

func TestWhatTheHostMakesWhileTheSandboxSleepsStays(t *testing.T) {
	t.Parallel()
	for _, posture := range []string{"full", "landlock"} {
		t.Run(posture, func(t *testing.T) {
			w := newProjectWorld(t)
			r := w.liveRun("--posture", posture)
			// postern has no sign for having seen the sandbox asleep, so files are made until one stays.
			for n := 0; ; n++ {
				name := fmt.Sprintf("pkg/%d/.exrc", n)
				w.write(name, name)
				w.eventually("postern has judged it", func() bool { return !w.has(name) || strings.Contains(w.lastJournalLine(), name) })
				if w.has(name) {
					break
				} else if n == 100 {
					t.Fatal("no file stays")
				}
			}
			time.Sleep(2 * privatecopy.Settle) // an edit in place counts only once the sandbox's own would have been seen
			w.outside(`set -e; mkdir .cursor; echo mine >.cursor/mcp.json; echo edited >>.vscode/settings.json; git config core.editor vim
				git init -q other; git -C other config core.pager mine`).succeeds()
			w.eventually("postern has judged them", func() bool { return strings.Contains(w.lastJournalLine(), "other/.git/config") })
			r.wait().succeeds().omits("core.editor")
			w.outside(`cat .cursor/mcp.json .vscode/settings.json; git config core.editor; git -C other config core.pager`).prints("mine\nmine\nedited\nvim\nmine")
		})
	}
}

func TestAHeldSettingFollowsTheHostsAfterTheRun(t *testing.T) {
	w := newProjectWorld(t)
	w.inside(`git config core.hooksPath own`).succeeds()
	w.outside(`git config branch.main.remote origin`).succeeds()
	w.postern("apply").succeeds()
	w.outside(`git config core.hooksPath; git config branch.main.remote`).prints("own\norigin")
}

func TestTheUsersGitSettingsAreNotTheSandboxsToRemove(t *testing.T) {
	w := newProjectWorld(t)
	w.outside(`git remote add origin https://git.test/a; git config user.email mine@example.test; git config branch.main.remote origin`).succeeds()
	before := w.read(".git/config")
	for _, script := range []string{`: >.git/config`, `git remote set-url origin https://git.test/b; git config user.email other@example.test`} {
		if w.inside(script).succeeds().says("held a change to .git/config"); w.read(".git/config") != before {
			t.Errorf("after %s the host has\n%s", script, w.read(".git/config"))
		}
		w.postern("discard").succeeds()
	}
	// What the sandbox has added it may take back.
	w.inside(`git remote add own https://git.test/b; git branch -q --unset-upstream || git config --unset branch.main.remote`).succeeds()
	w.inside(`git remote remove own`).succeeds().omits("postern:")
	w.outside(`git remote; git config branch.main.remote`).prints("origin")
}

func TestASandboxThatWritesWhileTheHostSavesGetsNothingOut(t *testing.T) {
	w := newProjectWorld(t)
	w.write("writer.py", `import os
for _ in range(2000000):
    for name, line in (".mcp.json", "theirs\n"), (".git/config", "[core]\nfsmonitor = theirs\n"):
        try:
            with open(name, "r+") as f:
                if "theirs" not in f.read(): f.write(line)
                os.utime(f.fileno())
        except OSError: pass`)
	r := w.liveRun()
	r.do(`python3 writer.py & until grep -q theirs .git/config; do :; done`)
	for n := range 10 {
		w.outside(fmt.Sprintf(`sed -i '1i host%d' .mcp.json; git config user.name host%[1]d`, n)).succeeds()
	}
	r.wait().succeeds()
	w.outside(`grep -c theirs .mcp.json .git/config; grep -c host .mcp.json; git config user.name`).prints(".mcp.json:0\n.git/config:0\n10\nhost9")
}

func TestEachVersionThatIsSetAsideIsKept(t *testing.T) {
	w := newProjectWorld(t)
	r := w.liveRun()
	r.keepAwake()
	for _, line := range []string{"first", "second"} {
		w.outside(`echo ` + line + ` >>.envrc; echo ` + line + ` >>.exrc`).succeeds()
		w.awaitGone(".exrc")
	}
	w.eventually("discard has the set", func() bool { return w.postern("discard").shows("you have not seen it") })
	w.postern("apply").succeeds().says("earlier versions are held too")
	w.outside(`cat .envrc .exrc`).prints("mine\nfirst\nsecond\nsecond")
	w.postern("diff").succeeds().says("+first")
	w.postern("discard").succeeds()

	// One apply keeps it for good: in this run, in a second one, and when the user edits it again.
	w.inside("true").succeeds().omits("postern:")
	w.eventually("the cover is secure", func() bool { return !strings.Contains(w.lastJournalLine(), `"since":0`) })
	w.outside(`echo third >>.exrc`).succeeds()
	r.await(`cat .exrc`, "second\nthird")
	r.do(`echo theirs >.exrc`).succeeds()
	r.wait().succeeds()
	w.outside(`cat .exrc`).prints("second\nthird")
}

func TestAFileThatIsStillBeingWrittenIsNotLost(t *testing.T) {
	w := newProjectWorld(t)
	r := w.liveRun()
	r.keepAwake()
	writer := w.start(w.command("sh", "-c", `{ echo first; echo ready >&3; read _; echo second; } 3>&1 >.exrc`))
	writer.expect("ready")
	w.awaitGone(".exrc")
	r.settle()
	writer.wait()
	r.wait().says("its name ends in .postern-held")
	w.outside(`cat .exrc.*`).prints("first\nsecond")
}

func TestTheUsersCommitDoesNotVouchForThoseBelowIt(t *testing.T) {
	w := newProjectWorld(t)
	w.inside(`set -e; git update-index --add --cacheinfo 100644,$(echo theirs | git hash-object -w --stdin),.exrc; git commit -qm a; git rm -q --cached .exrc; git commit -qm b`).succeeds()
	w.outside(`git commit -q --allow-empty -m mine`).succeeds()
	w.inside(`echo theirs >.exrc`).says("moved a change to .exrc")
}

func TestANewEnvrcIsLeftToDirenv(t *testing.T) {
	w := newProjectWorld(t)
	w.inside(`echo theirs >pkg/.envrc`).succeeds().says("pkg/.envrc is new", "before you run direnv allow")
	w.outside(`cat pkg/.envrc; mkdir -p a/b; echo source_up >a/b/.envrc`).prints("theirs")
	// direnv asks nothing about a file that another one sources.
	w.inside(`echo other >a/.envrc`).succeeds().says("moved a change to a/.envrc aside")
}

func TestNothingNewerThanAKilledRunIsTouched(t *testing.T) {
	w := newProjectWorld(t)
	w.inside(`echo reviewed >file`, "--review").succeeds()
	w.killed(`mkdir -p build; echo theirs >build/.exrc`)
	time.Sleep(3 * sandbox.HeartbeatInterval) // the user comes back later
	w.outside(`set -e; echo edited >.vscode/settings.json; echo new >.exrc; mkdir .zed; echo new >.zed/tasks.json; git config core.editor vim`).succeeds()
	before := w.outside(snapshot).stdout
	for _, command := range []string{"diff", "log", "runs", "discard"} {
		if w.postern(command).succeeds(); w.outside(snapshot).stdout != before {
			t.Fatalf("%s changed the workspace", command)
		}
	}
	w.postern("diff", "--list").prints("")
	w.inside("true").succeeds().says("moved a change to build/.exrc aside")
	w.outside(`cat .vscode/settings.json .exrc .zed/tasks.json file; ls -A build; git config core.editor`).prints("edited\nnew\nnew\none\nvim")
}

// The journal is as the released version wrote it, for a run that was killed.
func TestAJournalOfFormat1IsRead(t *testing.T) {
	w := newProjectWorld(t)
	w.inside("true").succeeds()
	state, _ := filepath.Glob(w.path("~/.local/state/postern/workspaces/*"))
	text, err := os.ReadFile("testdata/formats/guard-1.journal")
	w.must(err)
	w.write(state[0]+"/guard/killed.journal", strings.ReplaceAll(string(text), "/WORKSPACE", w.work))
	w.must(os.Chtimes(state[0]+"/guard/killed.journal", time.Time{}, time.Now().Add(-time.Hour)))
	w.write(".envrc", "changed\n")
	w.inside("true").succeeds().says(".envrc changed after a run was killed, and is left as it is")
	w.outside(`cat .envrc ` + state[0] + `/earlier-killed/0/.envrc; ls ` + state[0] + `/guard`).prints("changed\nas the run found it\nlast")
}

func TestARunStartsWhileTheHostWrites(t *testing.T) {
	w := newProjectWorld(t)
	w.postern("init").succeeds()
	writer := w.start(w.command("python3", "-c", `
import select, sys
print("ready", flush=True)
n = 0
while n < 60000 and not select.select([sys.stdin], [], [], 0.001)[0]:
    n += 1
    for name in "file", "pkg/log", ".envrc", ".vscode/settings.json":
        with open(name, "a") as f: f.write("x\n")
print(n + 1)`))
	writer.expect("ready")
	for range 20 {
		w.inside("true").succeeds().omits("postern:", "panic")
	}
	lines := strings.TrimSpace(writer.wait().succeeds().stdout)
	w.outside(`wc -l <.envrc; wc -l <.vscode/settings.json`).prints(lines + "\n" + lines)
}

func TestAFullDiskLeavesNoPlantLive(t *testing.T) {
	t.Parallel()
	for _, posture := range []string{"full", "landlock"} {
		w := newWorld(t, false)
		w.tmpfsAt("~/disk")
		w.write("~/disk/app/.vscode/tasks.json", "mine\n")
		w.cwd, w.env = w.path("~/disk/app"), append(w.env, "XDG_STATE_HOME="+w.path("~/disk/state"))
		w.unwatched(`echo theirs >.vscode/tasks.json; echo theirs >.mcp.json; cat /dev/zero >filler`, "--posture", posture)
		w.outside(`cat .vscode/tasks.json .mcp.json`).omits("theirs")
		// With room again, nothing is lost.
		w.outside(`rm filler`).succeeds()
		w.inside("true", "--posture", posture).succeeds()
		w.outside(`cat .vscode/tasks.json .mcp.json.*`).prints("mine\ntheirs")
	}
}

func TestAHandleFromBeforeACoverDoesNotPassForTheHost(t *testing.T) {
	w := newProjectWorld(t)
	r := w.liveRun()
	r.do(`mkdir .zed; cd .zed`).succeeds()
	r.await(`grep -c /.zed /proc/self/mountinfo`, "1")
	r.do(`sleep 1; echo theirs >tasks.json`).succeeds()
	w.awaitGone(".zed/tasks.json")
}
