//go:build linux

package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/test/testnet"
)

// install makes what npm would: packages with manifests, one with an install script, and commands.
const install = `mkdir -p node_modules/.bin; for p in $(seq 40); do mkdir node_modules/p$p; echo '{}' >node_modules/p$p/package.json; seq 500 >node_modules/p$p/index.js
	ln -s ../p$p/index.js node_modules/.bin/c$p; done; echo '{"scripts":{"postinstall":"x"}}' >node_modules/p7/package.json
`

func TestIgnoredFilesAreSummedUp(t *testing.T) {
	w := gitWorld(t)
	w.write("~/.config/git/ignore", "*.log\n")
	w.outside(`printf 'node_modules/\nout/\n.envrc\n' >.gitignore; mkdir out; echo kept >out/tracked; echo old >out/built; git add -f .gitignore out/tracked; git commit -qm rules`).succeeds()
	const count = "4 changes and 122 ignored files"
	w.inside(install+`echo code >>file; echo edit >>out/tracked; echo rebuilt >out/built; echo forced >out/added; git add -f out/added; echo direnv >.envrc; seq 500 >debug.log`, "--review").
		succeeds().says("held for review: " + count)
	summary := []string{
		"git ignores node_modules/: 120 created (by node_modules/ in .gitignore)",
		"can run later: node_modules/.bin/c1, ", "and 35 more (a package's command)", "can run later: node_modules/p7/package.json (a package's install script)",
		"git ignores out/: 1 modified", "modified: out/built", "git ignores debug.log: 1 created (by *.log in ~/.config/git/ignore)",
	}
	diff := w.postern("diff").succeeds().says(summary...).says("+code", "+edit", "+forced", "+direnv")
	diff.check(strings.Count(diff.stdout, "\n") < 50, "a short diff").omits("+rebuilt")
	w.postern("diff", "--stat").says(summary...).omits("index.js")
	w.postern("diff", "--stat", ".").says(summary[0], "+500 -0     debug.log")
	w.postern("diff", "node_modules/p3").says("+500").omits("ignores")
	w.postern("diff", "out", "debug.log").says("+rebuilt", "+500").omits("ignores")
	w.postern("diff", "--list").says(count)
	w.inside("true", "--branch").succeeds().says(count)
	w.postern("discard").says("discarded " + count)
	w.postern("apply").succeeds().says("applied " + count).says(summary...).omits("index.js")
	w.outside(`ls node_modules | wc -l`).prints("40")
}

func TestARunCannotHideAChangeByIgnoringIt(t *testing.T) {
	w := gitWorld(t)
	w.write("src/untracked", "old\n")
	w.inside(install+`printf 'node_modules\nsrc\nfile\nsecret.py\nlib\n.gitignore\n' >.gitignore; echo two >>.git/info/exclude
		echo a >>file; git rm -q --cached two; echo b >>two; echo c >>src/untracked; echo d >src/new; echo e >secret.py
		mkdir lib .venv; echo f >lib/x; git add -f lib/x; git commit -qm x; git rm -q --cached lib/x; echo '*' >.venv/.gitignore; echo g >.venv/y`, "--review").succeeds()
	w.postern("diff").succeeds().says("+a\n", "+b\n", "+c\n", "+d\n", "+e\n", "+f\n", "+secret.py\n",
		"git ignores node_modules/: 120 created (by node_modules in .gitignore, a rule that the run wrote)",
		"git ignores .venv/: 2 created (by * in .venv/.gitignore, a rule that the run wrote)").omits("+g\n", "+500")
}

func TestHeldCommitsAreListed(t *testing.T) {
	w := gitWorld(t)
	const count = "2 changes and 3 commits"
	w.inside(save+`save first; git commit -q --allow-empty -m "$(printf 'hidden\033[2K\n\nwhy\rnot')"; git branch -qD old; git switch -qc side; save third`, "--review").succeeds().says(count)
	w.postern("diff", "--stat").says("2 commits on main\n", ` hidden\x1b[2K`, " first\n", "3 commits on side, a new branch", "the branch old is deleted").omits("why", "\x1b")
	w.postern("diff").says(`why\x0dnot`).omits("\r")
	w.postern("diff", "first").omits("commit")
	w.outside(`set -e; git clone -q . ../copy; ` + binary() + ` diff | git -C ../copy apply; ls ../copy/third`).succeeds()
	w.postern("apply").says("applied "+count, " third\n")

	w.inside(`git reset -q --soft HEAD~2`, "--review").succeeds()
	w.postern("diff").says("0 commits on side, which loses 2 commits that it had")
	w.postern("discard").succeeds()

	w.outside(`rm -rf .git`).succeeds()
	w.inside(`git init -q; git add .; git commit -qm start`, "--review").succeeds()
	w.postern("diff", "--stat").says("1 commit on main, a new branch", " start\n")
}

func TestANewReviewRunSaysThatWorkIsHeld(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	w.write("file", "")
	first := w.inside(`echo x >file; echo $POSTERN_RUN`, "--review").succeeds()
	first.omits("still held")
	id := strings.TrimSpace(first.stdout)
	w.inside(`true`, "--review").succeeds().says("the work of run "+id+" is still held", "postern run --continue="+id)
	w.inside(`cat file`, "--continue="+id).prints("x").omits("still held")
	w.postern("apply").succeeds()
	w.inside(`true`, "--review").succeeds().omits("held")
}

func TestReviewWorksWithTheStateDiskFull(t *testing.T) {
	t.Parallel()
	for _, filledBy := range []string{"the run", "the host"} {
		t.Run(filledBy, func(t *testing.T) {
			w := gitWorld(t)
			disk := w.path("~/disk")
			w.must(os.Mkdir(disk, 0o777))
			w.must(unix.Mount("tmpfs", disk, "tmpfs", 0, "size=1m,mode=777"))
			w.Cleanup(func() { _ = unix.Unmount(disk, unix.MNT_DETACH) })
			if unix.Setxattr(disk, "user.probe", nil, 0) != nil {
				testnet.Skip(t, "tmpfs has no extended attributes before Linux 6.6")
			}
			w.env = append(w.env, "XDG_STATE_HOME="+disk)
			fills := 0
			fill := func() {
				fills++
				w.outside(fmt.Sprintf("cat /dev/zero >~/disk/filler%d", fills)).fails().says("No space left")
			}
			script := save + `save agent; echo x >unwanted; echo x >early; echo x >locked; chmod 0 locked; rm two; mkdir big; echo x >big/a; `
			if filledBy == "the run" {
				w.inside(script+`cat /dev/zero >big/b`, "--review").says("No space left", "held for review: 7 changes and 1 commit")
				w.outside(`grep -c '"sealed":false' ~/disk/postern/workspaces/*/held/*/set.json`).prints("1")
			} else {
				w.inside(script+`echo x >big/b`, "--review").succeeds()
			}
			w.outside(save + `save host`).succeeds()
			for _, step := range [][]string{{"discard", "unwanted"}, {"discard", "two"}, {"apply", "early"}, {"discard", "big"}} {
				fill()
				w.postern(step...).succeeds()
			}
			fill()
			w.postern("diff").succeeds().says("+agent", "1 commit on main").omits("unwanted", "two", "early", "big")
			w.postern("apply").succeeds().says("applied 2 changes and 1 commit")
			w.outside(subjects + `git status -s; subjects main; stat -c %a locked`).prints("?? early\n?? locked\nagent host\n0")
			w.sound()
		})
	}
}

func TestASetWithNoRecordOfGitsBaseOpensWhole(t *testing.T) {
	w := gitWorld(t)
	w.inside(save+`save agent`, "--review").succeeds()
	w.outside(`cd ~/.local/state/postern/workspaces/*/held/*; grep -q '"v":1' set.json && rm -r base-* empty.git; ls`).prints("0\nset.json")
	w.postern("diff").says("+agent", "1 commit on main")
	w.postern("apply").succeeds()
	w.outside(subjects + `git status -s; subjects main`).prints("agent")
	w.sound()
}
