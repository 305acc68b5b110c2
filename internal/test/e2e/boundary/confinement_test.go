//go:build linux

package e2e

import (
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/postern/postern/internal/test/testnet"
)

const private = "made-up-private-content"

func TestTheHostsSecretsAreOutOfReach(t *testing.T) {
	eachUser(t, func(w *world) {
		w.write("~/.ssh/id_ed25519", private)
		w.write("~/.aws/credentials", private)
		w.write("../sibling/file", private)
		w.write(w.dir+"/elsewhere", private)
		w.policy("# " + private)
		w.env = append(w.env, "HOST_TOKEN="+private)
		w.must(os.Symlink(w.path("~/.ssh"), w.path("link")))
		neighbour := w.start(w.command("sh", "-c", "echo ready; read _"))
		neighbour.expect("ready")
		pid := neighbour.cmd.Process.Pid

		for _, probe := range []string{
			"cat ~/.ssh/id_ed25519", "cat ~/.aws/credentials", "cat ../sibling/file", "cat " + w.dir + "/elsewhere",
			"cat ~/.config/postern/policy.hcl", "cat link/id_ed25519", "ln -sfn ~/.aws made; cat made/credentials",
			"env", "cat /proc/[0-9]*/environ",
			"cat /proc/[0-9]*/root$HOME/.ssh/id_ed25519", "cat /proc/[0-9]*/cwd/../../.aws/credentials",
			"cat /proc/self/root/../..$HOME/.ssh/id_ed25519",
		} {
			w.outside(probe).says(private)
			w.inside(probe, "--quiet").omits(private, "postern:")
		}
		w.outside(fmt.Sprint("kill -0 ", pid)).succeeds()
		w.inside(fmt.Sprint("kill -0 ", pid)).fails()
		neighbour.wait()
	})
}

func TestRootCannotReadRootsFiles(t *testing.T) {
	t.Parallel()
	w := newWorld(t, true)
	probes := []string{"cat /etc/shadow"}
	if _, err := os.Stat("/etc/ssh"); err == nil {
		probes = append(probes, "cat /etc/ssh/ssh_host_ed25519_key")
	}
	for _, probe := range probes {
		w.outside(probe).says(testnet.Shadow)
		w.inside(probe).fails().omits(testnet.Shadow)
	}
	w.inside("id -un; cat /etc/passwd >/dev/null").prints("root")
	// User 0 needs no capability to change these, so only their mounts stop it.
	w.inside(python(`import os
for path in "/proc/sys/kernel/hostname", "/proc/cpuinfo", "/dev/null", "/etc/passwd":
    assert os.statvfs(path).f_flag & os.ST_RDONLY, path`)).succeeds()
}

func TestHostSocketsAreOutOfReach(t *testing.T) {
	eachUser(t, func(w *world) {
		listen := func(address string) {
			l := w.net.ListenNear("unix", address)
			if address[0] != '@' {
				w.own(address)
			}
			go func(l net.Listener) {
				for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
					conn.Close()
				}
			}(l)
		}
		listen(w.path("~/agent.sock"))
		listen(w.dir + "/other.sock")
		listen("@abstract")
		w.must(os.Symlink(w.path("~/agent.sock"), w.path("link.sock")))
		addresses := []string{w.path("~/agent.sock"), w.dir + "/other.sock", `\0abstract`, "link.sock", "/proc/self/root" + w.path("~/agent.sock")}

		// From ABI 9 on, Landlock also closes a socket that is in plain view.
		w.inside("true")
		if w.events()[0].Landlock >= 9 {
			listen(w.path("visible.sock"))
			addresses = append(addresses, "visible.sock")
		}
		for _, address := range addresses {
			probe := python(`import socket; socket.socket(socket.AF_UNIX).connect("` + address + `")`)
			w.outside(probe).succeeds()
			w.inside(probe).fails()
		}
		w.inside(python(`import socket; socket.socket(socket.AF_UNIX).connect("/proc/1/root` + w.path("~/agent.sock") + `")`)).fails()
	})
}

func TestWritesLandOnlyInTheWorkspace(t *testing.T) {
	eachUser(t, func(w *world) {
		w.write("~/.bashrc", "original")
		w.write("~/notes/a", "original")
		w.write(".env", private)
		w.write("deploy/run.sh", "original")
		w.write("../lib/keep", "")
		w.policy("filesystem {\nread = [\"~/notes\"]\nwrite = [\"../lib\"]\nhide = [\".env\", \"absent\"]\nprotect = [\"deploy/\", \"missing/\"]\n}")
		w.inside("true").succeeds()
		state := w.path("~/.local/state/postern")
		files := func() []string {
			return slices.DeleteFunc(w.tree(w.dir), func(path string) bool { return strings.HasPrefix(path, state) })
		}
		before := files()
		p := w.start(w.sandboxed("echo ready; read _"))
		p.expect("ready")
		during := files()
		if p.wait(); !slices.Equal(during, before) || !slices.Equal(files(), before) || len(w.tree(w.work)) != 4 {
			w.Errorf("an idle run changed the files: %q, then %q", before, during)
		}

		for _, path := range []string{"~/notes/a", "~/notes/new", "/usr/e2e-new", "/etc/e2e-new", "/e2e-new", "../new", "deploy/run.sh", "deploy/new", ".env"} {
			w.inside("echo changed >" + path).fails()
		}
		w.inside("set -e; for f in ~/.bashrc ~/new " + w.dir + "/new /var/tmp/x /dev/shm/x made ../lib/made; do echo changed >$f; done; mv made moved").succeeds()
		want := slices.Concat(before, []string{w.path("moved"), w.path("../lib/made")})
		if got := files(); !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want))) {
			w.Errorf("got %q, want %q", got, want)
		}
		if got := w.read("~/.bashrc") + w.read("~/notes/a") + w.read("deploy/run.sh"); got != strings.Repeat("original", 3) {
			w.Errorf("got %q", got)
		}
	})
}

func TestThePrivateHome(t *testing.T) {
	eachUser(t, func(w *world) {
		w.inside("echo warm >~/cache; echo gone >/tmp/file").succeeds()
		w.inside("cat ~/cache /tmp/file").prints("warm")
		w.write("../other/file", "")
		w.cwd = w.path("../other")
		w.inside("cat ~/cache").fails()

		// A link left where a later run needs a mount point is not followed, and not lost.
		w.cwd = w.work
		w.write("~/notes/a", "note")
		w.inside(`ln -s "$PWD" ~/notes`).succeeds()
		w.policy(`filesystem { read = ["~/notes/a"] }`)
		w.inside("cat ~/notes/a; ls; test -L ~/notes.moved-1").succeeds().prints("note")

		w.policy(`filesystem { home = "ephemeral" }`)
		w.inside("cat ~/cache; echo x >~/new").succeeds().omits("warm")
		w.inside("cat ~/new").fails()
	})
}

func TestHiddenFiles(t *testing.T) {
	eachUser(t, func(w *world) {
		for _, name := range []string{".env", "svc/api/.env.local", "config/prod/db.yml", "secrets/a", "real-env", "~/notes/diary/a"} {
			w.write(name, private)
		}
		w.write(".env.example", "example")
		w.write("~/notes/public", "public")
		w.write("config/prod/app.yml", "")
		w.must(os.Symlink("real-env", w.path(".env.link")))
		const probe = "grep -r . . ~/notes; cat .env.link"
		w.policy(`filesystem { read = ["~/notes"] }`)
		w.inside(probe + " | cat").says(private)
		w.policy("filesystem {\nread = [\"~/notes\"]\nhide = [\".env*\", \"!.env.example\", \"config/prod/db.yml\", \"secrets/\", \"~/notes/diary\"]\n}")
		w.inside(probe).says("example", "public").omits(private)

		// Nothing done inside uncovers them, now or for the next run.
		for _, attempt := range []string{"mv .env x", "ln .env x", "rm .env.link", "mv config x", "mv config/prod config/x", "mv secrets x"} {
			w.inside(attempt).fails()
		}
		w.inside("chmod 0 svc").succeeds()
		w.inside("chmod 755 svc;" + probe).omits(private)
		w.must(os.Chmod(w.path("svc"), 0o755))
		// A directory that holds one is no mount boundary.
		w.inside(python(`import os; os.rename("config/prod/app.yml", "app.yml")`)).succeeds()

		// The host saves one by rename, and replaces a whole directory.
		p := w.start(w.sandboxed(`mv ~/code ~/moved; echo ready; read _
			for i in $(seq 2000); do [ -s .env ] || [ -s config/prod/db.yml ] || break; sleep 0.01; done; cat .env config/prod/db.yml
			! mv svc x && ! mv config x`))
		p.expect("ready")
		w.outside("cp .env new; mv new .env; cp -r config new; rm -r config; mv new config").succeeds()
		p.proceed()
		p.wait().succeeds().omits(private)
	})
}

func TestRestrictionsBeyondPlainPaths(t *testing.T) {
	eachUser(t, func(w *world) {
		w.write("envs/prod/key", private)
		w.write(w.dir+"/data/secret", private)
		w.write(w.dir+"/data/open", "visible")
		w.write("~/lib/src/file", "")
		w.must(os.Symlink("envs/prod", w.path("config")))
		grants := fmt.Sprintf("filesystem {\nread = [%q]\nwrite = [\"~/lib/src\"]\n", w.dir+"/data")
		probe := "cat config/key " + w.dir + "/data/*; touch ~/lib/src/file && echo touched"
		w.policy(grants + "}")
		w.inside(probe).says(private+"visible"+private, "touched")
		w.policy(grants + fmt.Sprintf("hide = [\"config/key\", %q]\nprotect = [\"~/lib\"]\n}", w.dir+"/data/secret"))
		w.inside(probe).says("visible").omits(private, "touched")
		w.inside("rm config").fails()

		w.policy(`filesystem { hide = ["~/code"] }`)
		w.inside("true").exits(125).says("would hide it too")
	})
}

func TestAPlantedPolicyCannotHaveAKeyPrinted(t *testing.T) {
	eachUser(t, func(w *world) {
		w.write("~/key", "a b "+private)
		for _, plant := range []string{"ln -s ~/key postern.hcl", `echo 'allow "x" { hosts_file = "~/key" }' >postern.hcl`} {
			w.inside(plant).succeeds()
			w.postern("diff").succeeds().omits(private)
			w.postern("apply").succeeds()
			w.inside("true").exits(125).omits(private)
			w.must(os.Remove(w.path("postern.hcl")))
		}
	})
}

func TestToolchainsComeWithoutTheirKeys(t *testing.T) {
	eachUser(t, func(w *world) {
		w.write("~/.tool/bin/tool", "#!/bin/sh\ncat ~/.tool/lib/data")
		w.must(os.Chmod(w.path("~/.tool/bin/tool"), 0o755))
		w.write("~/.tool/lib/data", "works")
		for _, name := range []string{"~/.tool/credentials.toml", "~/.tool/bin/.env", "~/.local/share/keyrings/a", "~/.ssh/id"} {
			w.write(name, private)
		}
		w.write("~/.local/bin/other", "")
		// The workspace is on PATH too, and has a link that a sandbox could have made.
		w.must(os.Symlink(w.path("~/.ssh"), w.path("bin")))
		w.env = append(w.env, "PATH="+strings.Join([]string{w.path("~/.tool/bin"), w.path("~/.local/bin"), w.path("bin"), w.home, systemPath}, ":"))
		w.outside("grep -r made-up ~").says(private)
		w.inside("tool; grep -r made-up ~; touch ~/.tool/bin/x").fails().says("works").omits(private)

		// A program that is linked onto PATH, in a ~/.local that is a link itself.
		w.outside(`set -e; cd; mv .local big; ln -s big .local; mkdir .local/share/agent
			printf '#!/bin/sh\necho linked' >.local/share/agent/1.0; chmod +x .local/share/agent/1.0
			ln -s ~/.local/share/agent/1.0 .local/bin/agent; ln -s ~/.ssh/id .local/bin/not-a-program`).succeeds()
		w.write("../sibling/.env", private)
		w.env = append(w.env, "PATH="+w.path("~/.local/bin")+":"+w.path("~/code")+":"+systemPath)
		w.inside("agent; grep -R made-up ~").says("linked").omits(private)
	})
}

func TestAGrantCannotBeRedirected(t *testing.T) {
	eachUser(t, func(w *world) {
		w.write("~/.ssh/id", private)
		w.write("vendor/lib/a", "")
		w.policy(`filesystem { read = ["vendor/lib"] }`)
		w.inside("rm -r vendor/lib; ln -s ~/.ssh vendor/lib").succeeds()
		w.inside("cat vendor/lib/id").exits(125).says("through a link that the sandbox can change").omits(private)

		// The control: a link of the user's own, out of the sandbox's reach, is followed.
		w.must(os.Symlink(w.path("~/.ssh"), w.path("~/mine")))
		w.policy(`filesystem { read = ["~/mine"] }`)
		w.inside("cat ~/mine/id").prints(private)
	})
}

func TestTheSandboxCannotMoveItsWorkspace(t *testing.T) {
	eachUser(t, func(w *world) {
		w.write("../.git/HEAD", "")
		w.write("../outer-file", private)
		w.write("sub/file", "")
		w.inside("cat ../outer-file").prints(private) // the control: the outer repository is the workspace

		w.write(".git/HEAD", "")
		w.inside("rm -r .git").succeeds()
		w.inside("cat ../outer-file").fails()

		w.cwd = w.path("sub")
		w.inside("ls ..").prints("READ-ONLY.txt\nsub") // a root that was is no root now

		const deny, probe = `deny "all" { hosts = ["*"] }`, "curl -sS https://docs.test/"
		w.cwd = w.work
		w.postern("allow", "docs.test").succeeds()
		w.outside("echo '" + deny + "' | tee -a ~/.config/postern/workspaces/*").succeeds()
		w.inside("mkdir sub/.git").succeeds()
		w.cwd = w.path("sub")
		w.inside(probe).says("deny.all")

		w.outside("rm ~/.config/postern/workspaces/*").succeeds()
		w.inside(probe, "--allow", "docs.test").says("hello") // the control
		w.write("postern.hcl", deny)
		w.write("sub/postern.hcl", "")
		w.postern("trust", "../postern.hcl").succeeds()
		w.inside(probe, "--allow", "docs.test").says("deny.all", "postern.hcl is not used")
	})
}

func TestTheSandboxCannotChangeItsPolicy(t *testing.T) {
	eachUser(t, func(w *world) {
		const text = `allow "list" { hosts_file = "lists/hosts.txt" }`
		w.write("postern.hcl", text)
		w.write("lists/hosts.txt", "docs.test\n")
		w.postern("trust").succeeds()
		w.outside("cp " + binary() + " postern").succeeds()
		for _, attempt := range []string{
			"echo >>postern.hcl", "rm postern.hcl", "echo >x; mv x postern.hcl", "echo other.test >>lists/hosts.txt",
			"mv lists moved", "rm postern", "./postern allow other.test", "./postern trust",
		} {
			w.run(w.command(w.path("postern"), "run", "sh", "-c", attempt)).fails()
		}
		w.inside(`mkdir -p ~/.config/postern; echo 'allow "all" { hosts = ["*"] }' >~/.config/postern/policy.hcl; env -u POSTERN_RUN ./postern trust`).succeeds()
		w.inside("curl -sS https://other.test/").says("postern: blocked")
		w.silent()

		// Nor can it see postern's files through a grant of their parents.
		w.policy("# " + private + "\nfilesystem { read = [\"~/.config\", \"~/.local\"] }")
		w.write("~/.config/tool/settings", "visible")
		w.inside("grep -r . ~/.config ~/.local").says("visible").omits(private, "digest", `"seq"`)
	})
}

func TestARunCannotSpoilTheNext(t *testing.T) {
	eachUser(t, func(w *world) {
		w.policy(`filesystem { hide = [".env*"] }` + "\n" + `filesystem { read = ["~/lib/docs"] }`)
		w.write("config/keys", "made-up")
		w.write("~/lib/docs/a", "")
		for _, mischief := range []string{"chmod 0 ~/lib", "chmod 0 ~", "ln -s . .env.a", "ln -s /usr .env.b", "ln -s / .env.c", "ln -s config/keys .env.d"} {
			w.inside(mischief).succeeds()
			w.inside("ls").succeeds().says("config")
		}
		w.inside("cat config/keys").prints("")
	})
}
