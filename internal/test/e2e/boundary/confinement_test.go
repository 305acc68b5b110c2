//go:build linux

package boundary

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/postern/postern/internal/test/e2e"
)

func TestTheHostsSecretsAreOutOfReach(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		w.Write("~/.ssh/id_ed25519", e2e.PrivateText)
		w.Write("~/.aws/credentials", e2e.PrivateText)
		w.Write("../sibling/file", e2e.PrivateText)
		w.Write(w.Dir+"/elsewhere", e2e.PrivateText)
		w.Policy("# " + e2e.PrivateText)
		w.Env = append(w.Env, "HOST_TOKEN="+e2e.PrivateText)
		w.Must(os.Symlink(w.Path("~/.ssh"), w.Path("link")))
		neighbour := w.Start(w.Command("sh", "-c", "echo ready; read _"))
		neighbour.Expect("ready")
		pid := neighbour.Cmd.Process.Pid

		for _, probe := range []string{
			"cat ~/.ssh/id_ed25519", "cat ~/.aws/credentials", "cat ../sibling/file", "cat " + w.Dir + "/elsewhere",
			"cat ~/.config/postern/policy.hcl", "cat link/id_ed25519", "ln -sfn ~/.aws made; cat made/credentials",
			"env", "cat /proc/[0-9]*/environ",
			"cat /proc/[0-9]*/root$HOME/.ssh/id_ed25519", "cat /proc/[0-9]*/cwd/../../.aws/credentials",
			"cat /proc/self/root/../..$HOME/.ssh/id_ed25519",
		} {
			w.Outside(probe).Says(e2e.PrivateText)
			w.Inside(probe, "--quiet").Omits(e2e.PrivateText, "postern:")
		}
		w.Outside(fmt.Sprint("kill -0 ", pid)).Succeeds()
		w.Inside(fmt.Sprint("kill -0 ", pid)).Fails()
		neighbour.Wait()
	})
}

func TestWritesLandOnlyInTheWorkspace(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		w.Write("~/.bashrc", "original")
		w.Write("~/notes/a", "original")
		w.Write(".env", e2e.PrivateText)
		w.Write("deploy/run.sh", "original")
		w.Write("../lib/keep", "")
		w.Policy("filesystem {\nread = [\"~/notes\"]\nwrite = [\"../lib\"]\nhide = [\".env\", \"absent\"]\nprotect = [\"deploy/\", \"missing/\"]\n}")
		w.Inside("true").Succeeds()
		state := w.Path("~/.local/state/postern")
		files := func() []string {
			return slices.DeleteFunc(w.ListFiles(w.Dir), func(path string) bool { return strings.HasPrefix(path, state) })
		}
		before := files()
		p := w.Start(w.Sandboxed("echo ready; read _"))
		p.Expect("ready")
		during := files()
		if p.Wait(); !slices.Equal(during, before) || !slices.Equal(files(), before) || len(w.ListFiles(w.Work)) != 4 {
			w.Errorf("an idle run changed the files: %q, then %q", before, during)
		}

		for _, path := range []string{"~/notes/a", "~/notes/new", "/usr/e2e-new", "/etc/e2e-new", "/e2e-new", "../new", "deploy/run.sh", "deploy/new", ".env"} {
			w.Inside("echo changed >" + path).Fails()
		}
		w.Inside("set -e; for f in ~/.bashrc ~/new " + w.Dir + "/new /var/tmp/x /dev/shm/x made ../lib/made; do echo changed >$f; done; mv made moved").Succeeds()
		want := slices.Concat(before, []string{w.Path("moved"), w.Path("../lib/made")})
		if got := files(); !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want))) {
			w.Errorf("got %q, want %q", got, want)
		}
		if got := w.Read("~/.bashrc") + w.Read("~/notes/a") + w.Read("deploy/run.sh"); got != strings.Repeat("original", 3) {
			w.Errorf("got %q", got)
		}
	})
}

func TestThePrivateHome(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		w.Inside("echo warm >~/cache; echo gone >/tmp/file").Succeeds()
		w.Inside("cat ~/cache /tmp/file").Prints("warm")
		w.Write("../other/file", "")
		w.Cwd = w.Path("../other")
		w.Inside("cat ~/cache").Fails()

		// A link left where a later run needs a mount point is not followed, and not lost.
		w.Cwd = w.Work
		w.Write("~/notes/a", "note")
		w.Inside(`ln -s "$PWD" ~/notes`).Succeeds()
		w.Policy(`filesystem { read = ["~/notes/a"] }`)
		w.Inside("cat ~/notes/a; ls; test -L ~/notes.moved-1").Succeeds().Prints("note")

		w.Policy(`filesystem { home = "ephemeral" }`)
		w.Inside("cat ~/cache; echo x >~/new").Succeeds().Omits("warm")
		w.Inside("cat ~/new").Fails()
	})
}

func TestRestrictionsBeyondPlainPaths(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		w.Write("envs/prod/key", e2e.PrivateText)
		w.Write(w.Dir+"/data/secret", e2e.PrivateText)
		w.Write(w.Dir+"/data/open", "visible")
		w.Write("~/lib/src/file", "")
		w.Must(os.Symlink("envs/prod", w.Path("config")))
		grants := fmt.Sprintf("filesystem {\nread = [%q]\nwrite = [\"~/lib/src\"]\n", w.Dir+"/data")
		probe := "cat config/key " + w.Dir + "/data/*; touch ~/lib/src/file && echo touched"
		w.Policy(grants + "}")
		w.Inside(probe).Says(e2e.PrivateText+"visible"+e2e.PrivateText, "touched")
		w.Policy(grants + fmt.Sprintf("hide = [\"config/key\", %q]\nprotect = [\"~/lib\"]\n}", w.Dir+"/data/secret"))
		w.Inside(probe).Says("visible").Omits(e2e.PrivateText, "touched")
		w.Inside("rm config").Fails()

		w.Policy(`filesystem { hide = ["~/code"] }`)
		w.Inside("true").Exits(125).Says("would hide it too")
	})
}

func TestAPlantedPolicyCannotHaveAKeyPrinted(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		w.Write("~/key", "a b "+e2e.PrivateText)
		for _, plant := range []string{"ln -s ~/key postern.hcl", `echo 'allow "x" { hosts_file = "~/key" }' >postern.hcl`} {
			w.Inside(plant).Succeeds()
			w.Postern("diff").Succeeds().Omits(e2e.PrivateText)
			w.Postern("apply").Succeeds()
			w.Inside("true").Exits(125).Omits(e2e.PrivateText)
			w.Must(os.Remove(w.Path("postern.hcl")))
		}
	})
}

func TestToolchainsComeWithoutTheirKeys(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		w.Write("~/.tool/bin/tool", "#!/bin/sh\ncat ~/.tool/lib/data")
		w.Must(os.Chmod(w.Path("~/.tool/bin/tool"), 0o755))
		w.Write("~/.tool/lib/data", "works")
		for _, name := range []string{"~/.tool/credentials.toml", "~/.tool/bin/.env", "~/.local/share/keyrings/a", "~/.ssh/id"} {
			w.Write(name, e2e.PrivateText)
		}
		w.Write("~/.local/bin/other", "")
		// The workspace is on PATH too, and has a link that a sandbox could have made.
		w.Must(os.Symlink(w.Path("~/.ssh"), w.Path("bin")))
		w.Env = append(w.Env, "PATH="+strings.Join([]string{w.Path("~/.tool/bin"), w.Path("~/.local/bin"), w.Path("bin"), w.Home, e2e.SystemPath}, ":"))
		w.Outside("grep -r made-up ~").Says(e2e.PrivateText)
		w.Inside("tool; grep -r made-up ~; touch ~/.tool/bin/x").Fails().Says("works").Omits(e2e.PrivateText)

		// A program that is linked onto PATH, in a ~/.local that is a link itself.
		w.Outside(`set -e; cd; mv .local big; ln -s big .local; mkdir .local/share/agent
			printf '#!/bin/sh\necho linked' >.local/share/agent/1.0; chmod +x .local/share/agent/1.0
			ln -s ~/.local/share/agent/1.0 .local/bin/agent; ln -s ~/.ssh/id .local/bin/not-a-program`).Succeeds()
		w.Write("../sibling/.env", e2e.PrivateText)
		w.Env = append(w.Env, "PATH="+w.Path("~/.local/bin")+":"+w.Path("~/code")+":"+e2e.SystemPath)
		w.Inside("agent; grep -R made-up ~").Says("linked").Omits(e2e.PrivateText)
	})
}

func TestAGrantCannotBeRedirected(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		w.Write("~/.ssh/id", e2e.PrivateText)
		w.Write("vendor/lib/a", "")
		w.Policy(`filesystem { read = ["vendor/lib"] }`)
		w.Inside("rm -r vendor/lib; ln -s ~/.ssh vendor/lib").Succeeds()
		w.Inside("cat vendor/lib/id").Exits(125).Says("through a link that the sandbox can change").Omits(e2e.PrivateText)

		// The control: a link of the user's own, out of the sandbox's reach, is followed.
		w.Must(os.Symlink(w.Path("~/.ssh"), w.Path("~/mine")))
		w.Policy(`filesystem { read = ["~/mine"] }`)
		w.Inside("cat ~/mine/id").Prints(e2e.PrivateText)
	})
}

func TestTheSandboxCannotMoveItsWorkspace(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		w.Write("../.git/HEAD", "")
		w.Write("../outer-file", e2e.PrivateText)
		w.Write("sub/file", "")
		w.Inside("cat ../outer-file").Prints(e2e.PrivateText) // the control: the outer repository is the workspace

		w.Write(".git/HEAD", "")
		w.Inside("rm -r .git").Succeeds()
		w.Inside("cat ../outer-file").Fails()

		w.Cwd = w.Path("sub")
		w.Inside("ls ..").Prints("READ-ONLY.txt\nsub") // a root that was is no root now

		const deny, probe = `deny "all" { hosts = ["*"] }`, "curl -sS https://docs.test/"
		w.Cwd = w.Work
		w.Postern("allow", "docs.test").Succeeds()
		w.Outside("echo '" + deny + "' | tee -a ~/.config/postern/workspaces/*").Succeeds()
		w.Inside("mkdir sub/.git").Succeeds()
		w.Cwd = w.Path("sub")
		w.Inside(probe).Says("deny.all")

		w.Outside("rm ~/.config/postern/workspaces/*").Succeeds()
		w.Inside(probe, "--allow", "docs.test").Says("hello") // the control
		w.Write("postern.hcl", deny)
		w.Write("sub/postern.hcl", "")
		w.Postern("trust", "../postern.hcl").Succeeds()
		w.Inside(probe, "--allow", "docs.test").Says("deny.all", "postern.hcl is not used")
	})
}

func TestTheSandboxCannotChangeItsPolicy(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		const text = `allow "list" { hosts_file = "lists/hosts.txt" }`
		w.Write("postern.hcl", text)
		w.Write("lists/hosts.txt", "docs.test\n")
		w.Postern("trust").Succeeds()
		w.Outside("cp " + e2e.Binary() + " postern").Succeeds()
		for _, attempt := range []string{
			"echo >>postern.hcl", "rm postern.hcl", "echo >x; mv x postern.hcl", "echo other.test >>lists/hosts.txt",
			"mv lists moved", "rm postern", "./postern allow other.test", "./postern trust",
		} {
			w.Run(w.Command(w.Path("postern"), "run", "sh", "-c", attempt)).Fails()
		}
		w.Inside(`mkdir -p ~/.config/postern; echo 'allow "all" { hosts = ["*"] }' >~/.config/postern/policy.hcl; env -u POSTERN_RUN ./postern trust`).Succeeds()
		w.Inside("curl -sS https://other.test/").Says("postern: blocked")
		w.WantNoPackets()

		// Nor can it see postern's files through a grant of their parents.
		w.Policy("# " + e2e.PrivateText + "\nfilesystem { read = [\"~/.config\", \"~/.local\"] }")
		w.Write("~/.config/tool/settings", "visible")
		w.Inside("grep -r . ~/.config ~/.local").Says("visible").Omits(e2e.PrivateText, "digest", `"seq"`)
	})
}

func TestARunCannotSpoilTheNext(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		w.Policy(`filesystem { hide = [".env*"] }` + "\n" + `filesystem { read = ["~/lib/docs"] }`)
		w.Write("config/keys", "made-up")
		w.Write("~/lib/docs/a", "")
		for _, mischief := range []string{"chmod 0 ~/lib", "chmod 0 ~", "ln -s . .env.a", "ln -s /usr .env.b", "ln -s / .env.c", "ln -s config/keys .env.d"} {
			w.Inside(mischief).Succeeds()
			w.Inside("ls").Succeeds().Says("config")
		}
		w.Inside("cat config/keys").Prints("")
	})
}
