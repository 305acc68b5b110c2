//go:build linux

package workspace

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/postern/postern/internal/test/e2e"
)

// snapshot lists names, types, modes, targets and contents, and leaves the modes as they were.
var snapshot = e2e.Python(`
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
	e2e.EachUser(t, func(first *e2e.World) {
		for seed := range uint64(12) {
			r := rand.New(rand.NewPCG(seed, map[bool]uint64{true: 1}[first.Root]))
			// Moving a directory copies it on an overlay, so modes that forbid reading come last.
			start, edits, more := randomEdits(r, 60, "755", "700"), randomEdits(r, 25, "755", "750", "711"), randomEdits(r, 15, "755", "700")
			more += fmt.Sprintf("chmod %s a/a; chmod %s b; true", []string{"0", "555", "200"}[r.IntN(3)], []string{"0", "500", "644"}[r.IntN(3)])
			direct, w := anotherWorkspace(first, first.TB), anotherWorkspace(first, first.TB)
			for _, each := range []*e2e.World{direct, w} {
				each.Write("~/.keep", "")
				each.Outside(start)
				each.Cleanup(func() { each.Outside("chmod -R u+rwx .") })
			}
			before := w.Outside(snapshot).Succeeds().Stdout
			direct.Inside(edits + more).Succeeds()
			if seed%2 == 0 {
				w.Inside(edits+more, "--review").Succeeds()
			} else {
				w.Inside(edits+"echo x >kept", "--review").Succeeds()
				w.Inside("rm kept\n"+more, "--continue").Succeeds()
			}
			if got := w.Outside(snapshot).Stdout; got != before {
				w.Fatalf("seed %d: the run reached the workspace:\n%s\nwas\n%s", seed, got, before)
			}
			w.Postern("diff").Succeeds()
			w.Postern("apply").Succeeds()
			if got, want := w.Outside(snapshot).Stdout, direct.Outside(snapshot).Succeeds().Stdout; got != want || want == before {
				w.Fatalf("seed %d: got\n%s\nwant\n%s\nfrom\n%s\nby\n%s", seed, got, want, before, edits+more)
			}
			w.Outside(`ls -A ~/.local/state/postern/workspaces/*/held`).Prints("")
		}
	})
}

func TestReviewStory(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		w.Policy(`filesystem { hide = [".env"] }`)
		w.Write(".env", "KEY=hidden-value\n")
		w.Outside(newRepository + `seq 9 >long; echo old >old; echo gone >gone; git add long old gone; git commit -qm two`).Succeeds()
		w.Inside(`git status -s; cat .env`, "--review").Succeeds().Omits("held", "hidden-value")
		w.Postern("diff").Exits(1).Says("no changes are held")

		w.Inside(trapPrelude+`sed -i s/5/five/ long; git mv old 'new name'; rm gone; chmod +x file; ln -s long link; printf '\0\377' >blob
			printf 'a\033[2Kb\n' >Makefile; mkdir -p .github/workflows; echo on >.github/workflows/ci.yml; git add -A; git commit -qm three
			trap_ .git/hooks/pre-commit`, "--review").Succeeds().Says("held for review: 9 changes and 1 commit")
		w.Outside(`git status -s; git log -1 --format=%s; ls`).Prints("?? .env\ntwo\nfile\ngone\nlong\nold")
		stat := w.Postern("diff", "--stat").Succeeds()
		stat.Says("of git's own, with refs/heads/main").Check(strings.HasPrefix(stat.Stdout, `created   +2 -0       .git/hooks/pre-commit  (can run later: a git hook)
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
		w.Outside(`set -e; git clone -q . ../copy; ` + e2e.Binary() + ` diff long old 'new name' gone file link Makefile | git -C ../copy apply; cd ../copy; git add -A; git status -s`).
			Prints("A  Makefile\nM  file\nD  gone\nA  link\nM  long\nR  old -> \"new name\"")
		w.Outside(e2e.Python(`import pty; pty.spawn(["` + e2e.Binary() + `", "diff", "Makefile"])`)).Says(`+a\x1b[2Kb`)

		w.Postern("discard", ".git/hooks").Succeeds()
		w.Postern("apply", "nowhere").Exits(1).Says("holds no change to")
		w.Postern("apply", ".github/workflows/ci.yml").Succeeds()
		w.Outside(`git status -s`).Prints("?? .env\n?? .github/")
		w.Postern("apply").Succeeds()
		w.Outside(`git status -s; git log -1 --format=%s; git fsck`).Prints("?? .env\nthree")
		if hostRuns(w) {
			w.Error("the discarded hook was applied")
		}
	})
}

func TestApplyRefusesWhatTheHostChanged(t *testing.T) {
	e2e.EachUser(t, func(first *e2e.World) {
		for _, c := range []struct{ host, named string }{
			{`echo host >dir/a`, "dir/a"},
			{`rm dir/a`, "dir/a"},
			{`echo host >dir/new`, "dir/new"},
			{`echo host >old/more`, "old"},
			{`mv notes old/`, "old"},
			{`mkdir ../outside; mv dir ../outside; ln -s ../outside/dir dir`, "dir"},
		} {
			for _, during := range []bool{true, false} {
				w := anotherWorkspace(first, first.TB)
				w.Write("dir/a", "one\n")
				w.Write("old/b", "one\n")
				w.Write("notes/c", "one\n")
				script := `echo run >dir/a; echo run >dir/new; rm -r old`
				if c.host == `rm dir/a` {
					script = `echo run >dir/a`
				}
				r := w.StartShell("--review")
				r.Do(script).Succeeds()
				w.Postern("apply").Exits(1).Says("still going")
				if !during {
					r.Wait().Succeeds()
				}
				if w.Outside(c.host).Succeeds(); during {
					r.Wait().Succeeds()
				}
				before := w.Outside("cd ..;" + snapshot).Stdout
				w.Postern("apply").Exits(1).Says("nothing was applied", "\n  "+c.named)
				if c.named == "old" {
					w.Inside("true", "--continue").Succeeds()
					w.Postern("apply").Exits(1).Says("nothing was applied")
				}
				if w.Outside("cd ..;"+snapshot).Stdout != before {
					w.Errorf("%s: something was applied", c.host)
				}
				if strings.Contains(c.host, "ln -s") {
					w.Postern("apply", "--force", "dir/new").Exits(1)
					w.Outside("ls ../outside/dir").Prints("a")
				} else if c.named == "dir/a" {
					w.Postern("apply", "--force", "dir/a").Succeeds()
					w.Outside("cat dir/a").Prints("run")
				}
			}
		}
	})
}

func TestApplyGoesOnAfterACrash(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	w.Write("was-dir/a", "one")
	w.Write("was-file", "one")
	// The run is killed, and then a limit on file size kills apply half-way.
	p := w.Start(w.Sandboxed(`rm -r was-dir was-file; echo x >was-dir; mkdir was-file; echo x >was-file/a; echo x >a; head -c 100000 /dev/zero >big; echo done; read _`, "--review"))
	p.Expect("done")
	w.Must(p.Cmd.Process.Kill())
	p.Wait()
	w.Postern("diff", "--stat").Succeeds().Says("big")
	w.Outside("ulimit -f 50; exec " + e2e.Binary() + " apply").Fails()
	w.Outside("echo torn >.postern-apply; ls").Prints("a")
	w.Postern("apply").Succeeds()
	w.Outside("find . -type f -printf '%p %s\n' | sort").Prints("./a 2\n./big 100000\n./was-dir 2\n./was-file/a 2")
}

func TestContinueAndBranch(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	w.Write("base", "0\n")
	w.Write("gone", "0\n")
	id := func(r e2e.Result) string { return strings.TrimSpace(r.Succeeds().Stdout) }
	w.Inside("true", "--continue").Exits(125).Says("no changes are held")
	one := id(w.Inside(`echo 1 >>base; rm gone; echo $POSTERN_RUN`, "--review"))
	left := id(w.Inside(`echo left >>base; echo $POSTERN_RUN`, "--branch"))
	right := id(w.Inside(`test ! -e gone && echo right >>base && echo $POSTERN_RUN`, "--continue="+one))
	w.Postern("diff", "--list").Succeeds().Says(left, right).Omits(one)
	w.Postern("apply", "--run", left).Succeeds()
	w.Outside("cat *").Prints("0\n1\nleft")
	w.Postern("apply").Exits(1).Says("base")

	manifests, _ := filepath.Glob(w.Path("~/.local/state/postern/workspaces/*/held/*/set.json"))
	text, err := os.ReadFile(manifests[0])
	w.Must(err)
	w.Write(manifests[0], strings.Replace(string(text), `"v":1`, `"v":2`, 1))
	w.Postern("diff").Exits(1).Says("needs a newer postern")
	w.Postern("discard").Exits(1)
	w.Write(manifests[0], "")
	w.Postern("diff").Exits(1).Says("damaged")
	w.Postern("discard").Succeeds()
	w.Postern("diff", "--list").Prints("")
}

func TestReviewHoldsAWorktreesRepositoryToo(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		w.Write("~/.keep", "")
		w.Outside(newRepository + `git worktree add -q '../a,b:c' -b side`).Succeeds()
		w.Cwd = w.Path("../a,b:c")
		w.Inside(`echo two >file; git commit -qam two`, "--review").Succeeds()
		w.Outside(`git log -1 --format=%s`).Prints("one")
		w.Postern("apply").Succeeds()
		w.Outside(`git log -1 --format=%s; git status -s`).Prints("two")
	})
}

func TestDiffLeavesNothingOutButBookkeeping(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	w.Policy(`filesystem { hide = [".env"] }`)
	w.Outside(trapPrelude + newRepository + `nested logs; git config -f .gitmodules submodule.logs.path logs; git submodule -q absorbgitdirs`).Succeeds()
	w.Inside(`git -C logs config core.fsmonitor planted; mkdir -p src/.git; echo code >src/.git/x.js; echo more >>.git/info/exclude; echo K=run >.env; git branch side`, "--review").Succeeds()
	w.Write(".env", "K="+e2e.PrivateText)
	w.Postern("diff").Succeeds().Says("can run later: .git/modules/logs/config", "fsmonitor = planted", "+code", "+more", "with refs/heads/side").Omits(e2e.PrivateText)
	w.Postern("diff", ".git/refs").Says("+++ b/.git/refs/heads/side")
}

func TestAGrantAboveTheWorkspaceDoesNotGetRoundReview(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		w.Write("team/app/file", "")
		w.Policy(`filesystem { write = ["~/code"] }`)
		w.Cwd = w.Path("team/app")
		const script = `set -e; touch ~/code/direct held; mv ~/code/app/team ~/code/app/moved`
		w.Inside(script, "--review").Fails().Says("writes to ~/code are not held")
		w.Outside("ls . ~/code/direct").Says("file").Omits("held")
		w.Inside(script).Succeeds()
	})
}
