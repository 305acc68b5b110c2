//go:build linux

package e2e

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// snapshot lists names, types, modes, targets and contents, and leaves the modes as they were.
var snapshot = python(`
import os, stat
def show(path):
    s = os.lstat(path)
    if stat.S_ISLNK(s.st_mode):
        return print(path, "->", os.readlink(path))
    mode, need = stat.S_IMODE(s.st_mode), 0o500 if stat.S_ISDIR(s.st_mode) else 0o400
    if mode & need != need: os.chmod(path, mode | need)
    if stat.S_ISDIR(s.st_mode):
        print(path, oct(mode), "dir")
        for name in sorted(os.listdir(path)): show(path + b"/" + name)
    else:
        print(path, oct(mode), open(path, "rb").read())
    if mode & need != need: os.chmod(path, mode)
for name in sorted(os.listdir(b".")): show(name)`)

// randomEdits returns a script in which many steps fail, in the same way wherever it runs.
func randomEdits(r *rand.Rand, steps int, modes ...string) string {
	names := []string{"a", "b", "c", "'d e'", `"$(printf '\377\n.')"`}
	path := func() string {
		parts := make([]string, 1+r.IntN(3))
		for i := range parts {
			parts[i] = names[r.IntN(len(names)-i)]
		}
		return strings.Join(parts, "/")
	}
	script := "exec 2>/dev/null\n"
	for range steps {
		p, q := path(), path()
		script += []string{
			fmt.Sprintf("echo %d >%s", r.Int(), p), fmt.Sprintf("echo %d >>%s", r.Int(), p), fmt.Sprintf("mkdir -p %s; echo new >%[1]s/a", p), "mkdir -p " + p,
			"rm -f " + p, "rm -rf " + p, fmt.Sprintf("rm -rf %s; mkdir %[1]s", p), fmt.Sprintf("rm -rf %s; echo file >%[1]s", p),
			fmt.Sprintf("test -e %s || mv -T %s %[1]s", q, p), fmt.Sprintf("test -f %s && mv -fT %[1]s %s", p, q),
			fmt.Sprintf("ln -sfT %s %s", names[r.IntN(3)], p), fmt.Sprintf("chmod %s %s", modes[r.IntN(len(modes))], p), "touch " + p,
		}[r.IntN(13)] + "\n"
	}
	return script
}

func TestReviewThenApplyEqualsDirectEdits(t *testing.T) {
	eachUser(t, func(first *world) {
		for seed := range uint64(12) {
			r := rand.New(rand.NewPCG(seed, map[bool]uint64{true: 1}[first.root]))
			// Moving a directory copies it on an overlay, so modes that forbid reading come last.
			start, edits, more := randomEdits(r, 60, "755", "700"), randomEdits(r, 25, "755", "750", "711"), randomEdits(r, 15, "755", "700")
			more += fmt.Sprintf("chmod %s a/a; chmod %s b; true", []string{"0", "555", "200"}[r.IntN(3)], []string{"0", "500", "644"}[r.IntN(3)])
			direct, w := first.another(first.TB), first.another(first.TB)
			for _, each := range []*world{direct, w} {
				each.write("~/.keep", "")
				each.outside(start)
				each.Cleanup(func() { each.outside("chmod -R u+rwx .") })
			}
			before := w.outside(snapshot).succeeds().stdout
			direct.inside(edits + more).succeeds()
			if seed%2 == 0 {
				w.inside(edits+more, "--review").succeeds()
			} else {
				w.inside(edits+"echo x >kept", "--review").succeeds()
				w.inside("rm kept\n"+more, "--continue").succeeds()
			}
			if got := w.outside(snapshot).stdout; got != before {
				w.Fatalf("seed %d: the run reached the workspace:\n%s\nwas\n%s", seed, got, before)
			}
			w.postern("diff").succeeds()
			w.postern("apply").succeeds()
			if got, want := w.outside(snapshot).stdout, direct.outside(snapshot).succeeds().stdout; got != want || want == before {
				w.Fatalf("seed %d: got\n%s\nwant\n%s\nfrom\n%s\nby\n%s", seed, got, want, before, edits+more)
			}
			w.outside(`ls -A ~/.local/state/postern/workspaces/*/held`).prints("")
		}
	})
}

func TestReviewStory(t *testing.T) {
	eachUser(t, func(w *world) {
		w.policy(`filesystem { hide = [".env"] }`)
		w.write(".env", "KEY=hidden-value\n")
		w.outside(newRepository + `seq 9 >long; echo old >old; echo gone >gone; git add long old gone; git commit -qm two`).succeeds()
		w.inside(`git status -s; cat .env`, "--review").succeeds().omits("held", "hidden-value")
		w.postern("diff").exits(1).says("no changes are held")

		w.inside(trapPrelude+`sed -i s/5/five/ long; git mv old 'new name'; rm gone; chmod +x file; ln -s long link; printf '\0\377' >blob
			printf 'a\033[2Kb\n' >Makefile; mkdir -p .github/workflows; echo on >.github/workflows/ci.yml; git add -A; git commit -qm three
			trap_ .git/hooks/pre-commit`, "--review").succeeds().says("held for review: 9 changes and 1 commit")
		w.outside(`git status -s; git log -1 --format=%s; ls`).prints("?? .env\ntwo\nfile\ngone\nlong\nold")
		stat := w.postern("diff", "--stat").succeeds()
		stat.says("of git's own, with refs/heads/main").check(strings.HasPrefix(stat.stdout, `created   +2 -0       .git/hooks/pre-commit  (can run later: a git hook)
created   +1 -0       .github/workflows/ci.yml  (can run later: a CI workflow)
created   +1 -0       Makefile  (can run later: a build file)
modified  +0 -0       file  (can run later: an executable)
created   binary      blob
deleted   +0 -1       gone
created   +1 -0       link
modified  +1 -1       long
renamed               old -> new name
`), "those that can run later first")

		// git takes the diff, and a terminal is shown what would erase a line.
		w.outside(`set -e; git clone -q . ../copy; ` + binary() + ` diff long old 'new name' gone file link Makefile | git -C ../copy apply; cd ../copy; git add -A; git status -s`).
			prints("A  Makefile\nM  file\nD  gone\nA  link\nM  long\nR  old -> \"new name\"")
		w.outside(python(`import pty; pty.spawn(["` + binary() + `", "diff", "Makefile"])`)).says(`+a\x1b[2Kb`)

		w.postern("discard", ".git/hooks").succeeds()
		w.postern("apply", "nowhere").exits(1).says("holds no change to")
		w.postern("apply", ".github/workflows/ci.yml").succeeds()
		w.outside(`git status -s`).prints("?? .env\n?? .github/")
		w.postern("apply").succeeds()
		w.outside(`git status -s; git log -1 --format=%s; git fsck`).prints("?? .env\nthree")
		if w.hostRuns() {
			w.Error("the discarded hook was applied")
		}
	})
}

func TestApplyRefusesWhatTheHostChanged(t *testing.T) {
	eachUser(t, func(first *world) {
		for _, c := range []struct{ host, named string }{
			{`echo host >dir/a`, "dir/a"},
			{`rm dir/a`, "dir/a"},
			{`echo host >dir/new`, "dir/new"},
			{`echo host >old/more`, "old"},
			{`mv notes old/`, "old"},
			{`mkdir ../outside; mv dir ../outside; ln -s ../outside/dir dir`, "dir"},
		} {
			for _, during := range []bool{true, false} {
				w := first.another(first.TB)
				w.write("dir/a", "one\n")
				w.write("old/b", "one\n")
				w.write("notes/c", "one\n")
				script := `echo run >dir/a; echo run >dir/new; rm -r old`
				if c.host == `rm dir/a` {
					script = `echo run >dir/a`
				}
				r := w.liveRun("--review")
				r.do(script).succeeds()
				w.postern("apply").exits(1).says("still going")
				if !during {
					r.wait().succeeds()
				}
				if w.outside(c.host).succeeds(); during {
					r.wait().succeeds()
				}
				before := w.outside("cd ..;" + snapshot).stdout
				w.postern("apply").exits(1).says("nothing was applied", "\n  "+c.named)
				if c.named == "old" {
					w.inside("true", "--continue").succeeds()
					w.postern("apply").exits(1).says("nothing was applied")
				}
				if w.outside("cd ..;"+snapshot).stdout != before {
					w.Errorf("%s: something was applied", c.host)
				}
				if strings.Contains(c.host, "ln -s") {
					w.postern("apply", "--force", "dir/new").exits(1)
					w.outside("ls ../outside/dir").prints("a")
				} else if c.named == "dir/a" {
					w.postern("apply", "--force", "dir/a").succeeds()
					w.outside("cat dir/a").prints("run")
				}
			}
		}
	})
}

func TestApplyGoesOnAfterACrash(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	w.write("was-dir/a", "one")
	w.write("was-file", "one")
	// The run is killed, and then a limit on file size kills apply half-way.
	p := w.start(w.sandboxed(`rm -r was-dir was-file; echo x >was-dir; mkdir was-file; echo x >was-file/a; echo x >a; head -c 100000 /dev/zero >big; echo done; read _`, "--review"))
	p.expect("done")
	w.must(p.cmd.Process.Kill())
	p.wait()
	w.postern("diff", "--stat").succeeds().says("big")
	w.outside("ulimit -f 50; exec " + binary() + " apply").fails()
	w.outside("echo torn >.postern-apply; ls").prints("a")
	w.postern("apply").succeeds()
	w.outside("find . -type f -printf '%p %s\n' | sort").prints("./a 2\n./big 100000\n./was-dir 2\n./was-file/a 2")
}

func TestContinueAndBranch(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	w.write("base", "0\n")
	w.write("gone", "0\n")
	id := func(r result) string { return strings.TrimSpace(r.succeeds().stdout) }
	w.inside("true", "--continue").exits(125).says("no changes are held")
	one := id(w.inside(`echo 1 >>base; rm gone; echo $POSTERN_RUN`, "--review"))
	left := id(w.inside(`echo left >>base; echo $POSTERN_RUN`, "--branch"))
	right := id(w.inside(`test ! -e gone && echo right >>base && echo $POSTERN_RUN`, "--continue="+one))
	w.postern("diff", "--list").succeeds().says(left, right).omits(one)
	w.postern("apply", "--run", left).succeeds()
	w.outside("cat *").prints("0\n1\nleft")
	w.postern("apply").exits(1).says("base")

	manifests, _ := filepath.Glob(w.path("~/.local/state/postern/workspaces/*/held/*/set.json"))
	text, err := os.ReadFile(manifests[0])
	w.must(err)
	w.write(manifests[0], strings.Replace(string(text), `"v":1`, `"v":2`, 1))
	w.postern("diff").exits(1).says("needs a newer postern")
	w.postern("discard").exits(1)
	w.write(manifests[0], "")
	w.postern("diff").exits(1).says("damaged")
	w.postern("discard").succeeds()
	w.postern("diff", "--list").prints("")
}

func TestReviewHoldsAWorktreesRepositoryToo(t *testing.T) {
	eachUser(t, func(w *world) {
		w.write("~/.keep", "")
		w.outside(newRepository + `git worktree add -q '../a,b:c' -b side`).succeeds()
		w.cwd = w.path("../a,b:c")
		w.inside(`echo two >file; git commit -qam two`, "--review").succeeds()
		w.outside(`git log -1 --format=%s`).prints("one")
		w.postern("apply").succeeds()
		w.outside(`git log -1 --format=%s; git status -s`).prints("two")
	})
}

func TestDiffLeavesNothingOutButBookkeeping(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	w.policy(`filesystem { hide = [".env"] }`)
	w.outside(trapPrelude + newRepository + `nested logs; git config -f .gitmodules submodule.logs.path logs; git submodule -q absorbgitdirs`).succeeds()
	w.inside(`git -C logs config core.fsmonitor planted; mkdir -p src/.git; echo code >src/.git/x.js; echo more >>.git/info/exclude; echo K=run >.env; git branch side`, "--review").succeeds()
	w.write(".env", "K="+private)
	w.postern("diff").succeeds().says("can run later: .git/modules/logs/config", "fsmonitor = planted", "+code", "+more", "with refs/heads/side").omits(private)
	w.postern("diff", ".git/refs").says("+++ b/.git/refs/heads/side")
}

func TestAGrantAboveTheWorkspaceDoesNotGetRoundReview(t *testing.T) {
	eachUser(t, func(w *world) {
		w.write("team/app/file", "")
		w.policy(`filesystem { write = ["~/code"] }`)
		w.cwd = w.path("team/app")
		const script = `set -e; touch ~/code/direct held; mv ~/code/app/team ~/code/app/moved`
		w.inside(script, "--review").fails().says("writes to ~/code are not held")
		w.outside("ls . ~/code/direct").says("file").omits("held")
		w.inside(script).succeeds()
	})
}
