//go:build linux

package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"
)

const gitIdentity = "[user]\nname = Ada Example\nemail = ada@example.test\n"

// eachGitUser starts with a user who has an identity, and a clone at ~/code/main.
func eachGitUser(t *testing.T, test func(*world)) {
	eachUser(t, func(w *world) {
		w.serveGit()
		w.write("~/.gitconfig", gitIdentity)
		w.sh("git clone -q https://git.test/git/repo.git ~/code/main")
		test(w)
	})
}

// sh runs a script outside, every line of which must succeed.
func (w *world) sh(script string) string {
	w.Helper()
	r := w.outside("set -e\n" + script).succeeds()
	if r.status != 0 {
		w.FailNow()
	}
	return strings.TrimSpace(r.stdout)
}

// eachCheckout runs a test in each kind of checkout of the served repository.
func eachCheckout(t *testing.T, test func(*world)) {
	t.Parallel()
	const super = `git init -q ../super; git -C ../super submodule -q add https://git.test/git/repo.git lib; git -C ../super commit -qm lib; `
	for _, c := range []struct{ name, setup, dir string }{
		{"clone", "", "main"},
		{"worktree", "git -C ../main worktree add -q ../app", "app"},
		{"nested worktree", "git -C ../main worktree add -q .trees/a", "main/.trees/a"},
		{"relative worktree", `git -C ../main worktree add -q ../app
			echo gitdir: ../main/.git/worktrees/app >.git; echo ../../../../app/.git >../main/.git/worktrees/app/gitdir`, "app"},
		{"worktree by a link", "git -C ../main worktree add -q ../app; mv ../main ../moved; ln -s moved ../main", "app"},
		{"worktree of a bare repository", "git clone -q --bare https://git.test/git/repo.git ../bare; git -C ../bare worktree add -q a", "bare/a"},
		{"submodule", super, "super/lib"},
		{"submodule of a worktree", super + "git -C ../super worktree add -q ../app; git submodule -q update --init", "app/lib"},
	} {
		t.Run(c.name, func(t *testing.T) {
			eachGitUser(t, func(w *world) {
				w.sh(c.setup)
				w.work = w.path("~/code/" + c.dir)
				w.cwd = w.work
				test(w)
			})
		})
	}
}

// idleRunLeavesStatus wants git status outside to stay as it is, and returns it.
func (w *world) idleRunLeavesStatus() string {
	w.Helper()
	const status = "git status --porcelain --ignored --branch"
	before := w.sh(status)
	p := w.start(w.sandboxed("echo ready; read _"))
	p.expect("ready")
	w.outside(status).prints(before)
	p.proceed()
	p.wait().succeeds().omits("postern:")
	w.outside(status).prints(before)
	return before
}

func TestEverydayGit(t *testing.T) {
	eachCheckout(t, func(w *world) {
		w.sh("echo edited >>file; echo new >new")
		w.inside("git status --porcelain --ignored --branch").prints(w.idleRunLeavesStatus())
		w.inside(`set -e; git switch -qc topic
			git stash -qu; test ! -e new; git stash pop -q
			git add -A; git commit -qm second; git push -qu origin topic; git gc -q --prune=now`, "--allow", "git.test").
			succeeds().omits("postern:", "error", "warning")
		w.outside("git status --porcelain; git fsck --no-dangling; git config branch.topic.remote").prints("origin")
		w.outside("git -C ~/served/repo.git show --format=%ae --name-only topic").prints("ada@example.test\n\nfile\nnew")
	})
}

func TestGitPassesOverHiddenAndProtectedFiles(t *testing.T) {
	eachCheckout(t, func(w *world) {
		w.write("postern.hcl", `filesystem { hide = ["/.env", "/odd *\" name", "/keys/"] }`)
		w.postern("trust").succeeds()
		for _, name := range []string{".env", `odd *" name`, "keys/a"} {
			w.write(name, private)
		}
		for i, ignored := range []string{"", ".env"} {
			w.write(".gitignore", ignored)
			w.write("new", fmt.Sprint(i))
			w.idleRunLeavesStatus()
			w.inside(`set -e; git stash -qu; git stash pop -q; git add -A; git commit -qm next
				touch junk; git clean -qfd; test ! -e junk; git checkout -q HEAD~; git checkout -q -`).succeeds().omits("error", "warning")
			w.outside("git ls-files").prints(".gitignore\nfile\nnew")
			for _, forced := range []string{"git add -f .env", "git add -f odd*", "git stash -a"} {
				w.inside(forced).fails().says("is hidden by the policy")
			}
			w.outside("git stash list; git diff --cached; cat .env").prints(private)
		}
		w.inside("git add -f postern.hcl; git show :postern.hcl").says("filesystem")
		// The control: git without postern's settings takes the stand-in.
		w.inside("GIT_CONFIG_NOSYSTEM=1 git add -f .env; git cat-file -s :.env").prints("0")
	})
}

func TestGitKeepsTrackedFilesThatAreCovered(t *testing.T) {
	eachGitUser(t, func(w *world) {
		w.sh("git -C ../main worktree add -q ../app; git clone -q ../main inner; echo inner >.gitignore")
		w.write("postern.hcl", `filesystem { hide = [".env"] }`)
		w.postern("trust").succeeds()
		w.write("inner/.env", private)
		w.sh("git add -A; git commit -qm policy; git switch -qc other; echo '# other' >>postern.hcl; git commit -qam other; git switch -q app")
		policy := w.read("postern.hcl")
		w.inside(`set -e; echo 1 >>file; git stash -qu; git stash pop -q; git commit -qam edit; git clean -qfd
			git checkout -q HEAD~; git checkout -q -; git status --porcelain; git -C inner add -A; git -C inner ls-files`).succeeds().prints("file")

		w.write(".env", private)
		w.sh("git add -A; git commit -qm key")
		w.inside("set -e; echo 2 >>file; git commit -qam edit; echo 3 >>file; git add -A; git commit -qm edit").succeeds()
		w.outside("git status --porcelain; git show HEAD:.env").prints(private)
		w.inside("echo 4 >>file; git stash -u")
		w.outside("git show stash:.env; git show stash^2:.env; cat .env").prints(private + private + private)

		// A branch with another policy leaves the file as it is.
		w.sh("git reset -q --hard; git rm -q .env; git commit -qm 'no key'")
		w.inside("git checkout other").says("postern.hcl")
		w.outside("cat postern.hcl").prints(policy)

		// Another repository's files of the same names are none of this.
		w.inside("set -e; git init -q /tmp/r; cd /tmp/r; echo a >.env; touch postern.hcl; git add -A; git show :.env; git ls-files").
			prints("a\n.env\npostern.hcl")
	})
}

func TestGitSettingsCarryInWithoutSecrets(t *testing.T) {
	eachGitUser(t, func(w *world) {
		w.sh("git clone -q https://git.test/git/repo.git .")
		w.write("~/system", "[init]\ndefaultBranch = trunk\n[http]\nproxy = http://u:"+private+"@proxy.test\n")
		w.write("~/.config/git/config", "[pull]\nrebase\n")
		w.write("~/.config/git/ignore", "*.swp\n")
		w.write("~/attributes", "*.bin binary\n")
		w.write("~/work.inc", "[user]\nemail = ada@work.test\n[credential]\nhelper = !echo password="+private+"\n")
		w.write("~/remote.inc", "[push]\ndefault = current\n")
		w.write("~/other.inc", "[user]\nemail = ada@other.test\n")
		w.write("~/.gitconfig", gitIdentity+strings.ReplaceAll(`signingKey = SECRET
[commit]
gpgSign = true
[core]
attributesFile = ~/attributes
sshCommand = ssh -i SECRET
[alias]
st = status --short
up = !curl -u SECRET
as = -c http.extraHeader=SECRET push
[http "https://git.test/"]
extraHeader = Authorization: SECRET
[url "https://u:SECRET@git.test/"]
insteadOf = https://git.test/
[url "https://git.test/git/"]
insteadOf = short:
[includeIf "gitdir:~/code/"]
path = work.inc
[includeIf "gitdir:~/elsewhere/"]
path = other.inc
[includeIf "hasconfig:remote.*.url:https://git.test/**"]
path = remote.inc
`, "SECRET", private))
		w.env = append(w.env, "GIT_CONFIG_SYSTEM="+w.path("~/system"), "GIT_COMMITTER_NAME=Build")
		const probe = "git config --list; grep -r . /run/postern/git ~; env"
		w.outside(probe).says(private)
		w.inside(probe).omits(private, "postern:")
		const same = `for key in init.defaultBranch user.email push.default; do git config $key; done; git config --bool pull.rebase
			touch a.swp; git st; git check-attr binary a.bin; git ls-remote --get-url short:repo.git`
		const want = "trunk\nada@work.test\ncurrent\ntrue\na.bin: binary: set\nhttps://git.test/git/repo.git"
		w.outside(same).prints(want)
		w.inside(same).prints(want)
		w.inside("git commit -q --allow-empty -m unsigned; git log -1 --format='%an, %cn'").prints("Ada Example, Build")

		w.inside("git config --global user.name Inside").succeeds()
		w.inside("git config user.name").prints("Inside")
		w.outside("git config user.name").prints("Ada Example")

		w.write("~/.gitconfig", gitIdentity+"[broken "+private)
		w.inside("git config user.email").prints("ada@example.test").says(".gitconfig:4: not valid").omits(private)
	})
}

func TestSystemGitSettingsAreFilteredInPlace(t *testing.T) {
	t.Parallel()
	w := newWorld(t, true)
	w.need("git", "unshare", "mount")
	w.write("~/etc/gitconfig", gitIdentity+"[http]\nextraHeader = "+private+"\n[include]\npath = more\n")
	w.write("~/etc/more", "[credential]\nhelper = "+private+"\n")
	w.write("probe", "git config user.name; grep -r . /etc/opt")
	run := `unshare -m sh -c 'mount --bind ~/etc /etc/opt && ` + binary() + ` run sh probe'`
	w.outside(run).says(private) // the control: other files in /etc are shown as they are
	w.outside("GIT_CONFIG_SYSTEM=/etc/opt/gitconfig " + run).says("Ada Example\n").omits(private)
}

func TestGitSettingsInReachCopyNothingIn(t *testing.T) {
	eachGitUser(t, func(w *world) {
		w.write("~/key", private)
		const probe, setting = `git config user.name; cat "$(git config core.excludesFile)"`, "[core]\nexcludesFile = ~/key\n"
		w.write("~/.gitconfig", gitIdentity+setting)
		w.inside(probe).says(private) // the control: the user's own choice is copied

		w.write("gitconfig", gitIdentity+setting)
		w.sh("ln -sf $PWD/gitconfig ~/.gitconfig")
		w.inside(probe).says("Ada Example").omits(private)

		w.sh("rm ~/.gitconfig; git config --global core.excludesFile $PWD/ignore; ln -s ~/key ignore")
		w.inside(probe).omits(private)
	})
}

func TestARepositoryRunsNothingOnTheHost(t *testing.T) {
	eachGitUser(t, func(w *world) {
		w.sh("git init -q; git config core.fsmonitor 'touch ~/ran; false'")
		w.inside("git status").succeeds()
		w.outside("ls ~/ran").fails()
		w.outside("git status; ls ~/ran").succeeds() // the control

		w.sh("rm .git/config .git/HEAD; mkfifo .git/config .git/HEAD")
		w.inside("echo started").prints("started")
	})
}

func TestATokenInTheRepositoryIsPointedOut(t *testing.T) {
	eachGitUser(t, func(w *world) {
		w.sh("git -C ../main worktree add -q ../app")
		for _, c := range []struct{ key, value, says string }{
			{"remote.fork.url", "https://ada:" + private + "@git.test/a", "(remote.*.url)"},
			{"http.https://git.test/.extraheader", "AUTHORIZATION: basic " + private, "(http.*.extraheader)"},
		} {
			w.sh(fmt.Sprintf("git config %s %q", c.key, c.value))
			w.inside("true").succeeds().says("can read the password or token in ~/code/main/.git/config", c.says).omits(private)
			w.sh("git config --unset " + c.key)
		}
		w.sh("git config remote.fork.url https://ada@git.test/a")
		w.inside("true").omits("postern:")
	})
}

func TestAWorktreeReachesOnlyItsRepository(t *testing.T) {
	eachGitUser(t, func(w *world) {
		w.sh(`cd ../main; git worktree add -q ../app; git worktree add -q ../other; git worktree add -q .git/trees/lodger
			touch -d 2001-01-01 .git/worktrees/*/*`)
		for _, dir := range []string{"main", "other", "main/.git/trees/lodger"} {
			w.write("~/code/"+dir+"/untracked", private)
		}
		const probe = "grep -r made-up ~/code; touch ../main/.git/hooks/pre-commit && echo planted"
		w.inside(probe).omits(private, "planted")
		w.inside("chmod 0 ../main/.git/trees").succeeds()
		w.inside("chmod 755 ../main/.git/trees;"+probe).omits(private, "planted")
		w.must(os.Chmod(w.path("../main/.git/trees"), 0o755))
		w.outside(probe).says(private, "planted")

		for _, dir := range []string{"app", "main"} {
			w.cwd = w.path("~/code/" + dir)
			w.inside("set -e; git gc -q; git worktree prune; git worktree list").succeeds().omits("prunable")
			w.outside("ls ../main/.git/worktrees; git -C ../other status -s").prints("app\nlodger\nother\n?? untracked")
		}
		// The control: git does prune a worktree that it can't see.
		w.outside("mv ../other ../gone; touch -d 2001-01-01 .git/worktrees/*/*; git gc -q; ls .git/worktrees").prints("app\nlodger")
	})
}

func TestSubmodulesWithinAWorktree(t *testing.T) {
	eachGitUser(t, func(w *world) {
		w.sh("cd ../main; git submodule -q add https://git.test/git/repo.git lib; git commit -qm lib; git worktree add -q ../app")
		w.inside(`set -e; git submodule -q update --init; echo 1 >>lib/file; git -C lib commit -qam inner
			git commit -qam outer; git gc -q`, "--allow", "git.test").succeeds().omits("postern:")
		w.outside("git status --porcelain; git -C lib log -1 --format=%s").prints("inner")
	})
}

func TestAnEditedGitPointerGrantsNothing(t *testing.T) {
	eachGitUser(t, func(w *world) {
		w.sh(`cd ../main; git worktree add -q ../real; git worktree add -q ../nest/inner
			git submodule -q add https://git.test/git/repo.git lib`)
		const probe = "touch ~/code/main/.git/probe || touch ~/code/main/.git/modules/lib/probe"
		w.cwd = w.path("~/code/real")
		w.inside(probe).succeeds() // the control
		w.inside("echo >.git || rm .git").fails()

		for i, c := range []struct{ dir, plant, says string }{
			{"", "echo gitdir: ../main/.git >.git", "does not point back"},
			{"", "echo gitdir: ../main/.git/worktrees/real >.git", "does not point back"},
			{"", "echo gitdir: ../main/.git/modules/lib >.git", "does not point back"},
			{"", "echo gitdir: ../main >.git", "no repository"},
			{"", `printf 'gitdir: /\033[2J' >.git`, `/\x1b[2J`},
			{"", "echo nonsense >.git", "does not name a git directory"},
			{"", "ln -s ../real/.git .git", "symbolic link"},
			{"", "mkdir .git; echo ../../main/.git >.git/commondir; echo $PWD/.git >.git/gitdir", "git won't work"},
			{"", "mkdir g; echo gitdir: g >.git; echo ../../main/.git >g/commondir; echo $PWD/.git >g/gitdir", "only the workspace"},
			{"", "mkdir ../g; echo gitdir: ../g >.git; echo ../main/.git >../g/commondir; echo $PWD/.git >../g/gitdir", "not where"},
			{"nest", "mv inner/.git .; rm -r inner; ln -s . inner", "does not point back"},
		} {
			if c.dir == "" {
				c.dir = fmt.Sprint("forged", i)
			}
			w.write("~/code/"+c.dir+"/file", "")
			w.cwd = w.path("~/code/" + c.dir)
			w.sh(c.plant)
			w.inside(probe).fails().says("postern: git won't work inside", c.says)
		}

		// A sandbox that once had both ends does not keep the other one.
		w.cwd = w.work
		w.policy(`filesystem { write = ["~/code/main"] }`)
		w.unwatched(`set -e; cd ../main/.git/worktrees; cp -r real app; echo ~/code/app/.git >app/gitdir
			echo gitdir: $PWD/app >~/code/app/.git; git -C ~/code/app status`).succeeds()
		w.postern("apply").succeeds() // the pointer was moved aside
		w.inside(probe).succeeds().omits("postern:")
		w.policy("")
		w.inside(probe).fails().says("could have written it")
		// The user's own worktree at that path is a new directory.
		w.sh("cd ../main; rm -r ../app; git worktree prune; git worktree add -q ../app")
		w.inside(probe).succeeds()
	})
}

func TestALinkInTheGitDirectoryKeepsNoGrant(t *testing.T) {
	eachGitUser(t, func(w *world) {
		for i, name := range []string{"worktrees", "worktrees/app"} {
			w.sh(fmt.Sprintf("git clone -q ~/code/main ~/code/%d; git -C ~/code/%[1]d worktree add -q ~/trees/%[1]d/app", i))
			w.cwd = w.path(fmt.Sprintf("~/trees/%d/app", i))
			w.write("~/data/key", private)
			w.policy(`filesystem { write = ["~/data"] }`)
			w.unwatched(fmt.Sprintf(`set -e; cd ~/code/%d/.git; cp -rf HEAD objects refs worktrees ~/data
				rm -r %s; ln -s ~/data/%[2]s %[2]s; cat ~/data/key`, i, name)).succeeds().says(private)
			w.postern("apply").succeeds() // the link was moved aside
			w.policy("")
			w.inside("cat ~/data/key").fails().says("a link that a sandbox could have made").omits(private)
		}
	})
}

func TestWhatARunLeavesInTheGitDirectoryStopsNoLaterOne(t *testing.T) {
	eachGitUser(t, func(w *world) {
		w.sh("git -C ../main worktree add -q ../app")
		for _, plant := range []string{
			"ln -s ~/code/app modules",
			"ln -sfn / modules",
			python("import os\nfor i in range(30): os.mkdir('d'*250); os.chdir('d'*250)"),
		} {
			w.sh("cd ../main/.git; " + plant)
			w.inside("date >>file; git commit -qam next").succeeds()
		}
	})
}

func TestALinkShowsNoWorktreesOfAnotherRepository(t *testing.T) {
	eachGitUser(t, func(w *world) {
		w.sh("git init -q; git -C ../main worktree add -q ../unannounced")
		w.inside("ln -s ../../main/.git/worktrees .git").succeeds()
		w.inside("ls -R /run/postern/git").succeeds().omits("unannounced")
	})
}

func TestAGrantedRepositoryKeepsItsWorktrees(t *testing.T) {
	eachGitUser(t, func(w *world) {
		w.sh("git -C ../main worktree add -q ../other")
		w.policy(`filesystem { write = ["../main"] }`)
		w.inside("git -C ../main worktree prune").succeeds()
		w.outside("git -C ../other status").succeeds()
	})
}

func TestGitIgnoresWhatTheUserDoesInARepositoryOfDotfiles(t *testing.T) {
	eachGitUser(t, func(w *world) {
		w.policy(`filesystem { hide = [".env"] }`)
		w.write(".env", private)
		w.write("ignore", "notes\n")
		w.write("notes", "mine")
		w.sh("git init -q; git config --global core.excludesFile $PWD/ignore; git add ignore")
		const clean = "git clean -qfd; cat notes"
		w.inside(clean).prints("mine").omits("postern:")
		w.sh("mv ~/.gitconfig gitconfig; ln -s $PWD/gitconfig ~/.gitconfig; git add gitconfig")
		w.inside(clean).prints("mine").omits("postern:")

		w.sh("cp ignore ~/ignore; git config --global core.excludesFile ~/ignore")
		w.inside("true").says("core.excludesfile does not apply inside")
		w.sh("mv .env keys; ln -s keys .env; git config --global core.excludesFile $PWD/keys")
		w.inside("grep -r . /run/postern/git").succeeds().omits(private)
	})
}

func TestGitCommitsNothingPastARequiredFilter(t *testing.T) {
	eachGitUser(t, func(w *world) {
		w.write("~/.gitconfig", gitIdentity+"[filter \"cipher\"]\nclean = tr a-z A-Z\nrequired\n")
		w.write(".gitattributes", "vault filter=cipher\n")
		w.write("vault", "plain")
		w.sh("git init -q")
		w.inside("git add vault").fails().says("cipher")
		w.outside("git add vault; git show :vault").prints("PLAIN")
	})
}

func TestALinkInTheGitDirectoryHasNoKeyQuoted(t *testing.T) {
	eachGitUser(t, func(w *world) {
		w.write("~/key", "/"+private)
		w.inside("git init -q; ln -s ~/key .git/commondir").succeeds()
		w.inside("true").succeeds().omits(private)
	})
}
