//go:build linux

package credentials

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/test/e2e"
)

const (
	sshKeyFile = `key = file("~/.ssh/id")`
	// sshAnywhere is a client that checks no host key, so that only the agent is in its way.
	sshAnywhere = "ssh -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null -o GlobalKnownHostsFile=/dev/null -o LogLevel=error "
	reachSecond = `allow "second" { hosts = ["second.test:22"] }` + "\n"
)

func sshCredential(hosts, settings string) string {
	return fmt.Sprintf("credential \"deploy\" {\nhosts = [%s]\nssh {\nusers = [\"tester\"]\n%s\n}\n}\n", hosts, settings)
}

// sshHosts are two servers, named.test and second.test, that let the same keys in.
type sshHosts struct {
	e2e.Server
	hostKey map[string]string
}

// serveTwoSSHHosts leaves the key in ~/.ssh/id, and both hosts in a hashed known_hosts.
func serveTwoSSHHosts(w *e2e.World) sshHosts {
	w.Need("ssh", "ssh-keygen", "ssh-agent", "ssh-add", "sshd")
	w.AddAccounts()
	// As on Debian and Fedora, the system's settings include a file of root's.
	w.Net.ReplaceDir("/etc/ssh", map[string]string{
		"ssh_config": "Include /etc/ssh/ssh_config.d/*.conf\n", "ssh_config.d/batch.conf": "BatchMode yes\n",
	})
	s := sshHosts{w.NewServer("named.test"), map[string]string{}}
	s.Prepare(`for key in named second ca; do ssh-keygen -q -t ed25519 -N '' -f $key; done
		for key in named second; do ssh-keygen -q -s ca -h -I $key -n $key.test $key.pub; done`)
	w.Write("~/.ssh/ca", w.Read(s.Path("ca")))
	w.Outside(`set -e; cd ~/.ssh; chmod 700 .; chmod 600 ca; ssh-keygen -q -t ed25519 -N '' -C me@laptop -f id`).Succeeds()
	s.authorise("id")
	known := ""
	for i, name := range []string{"named", "second"} {
		address := fmt.Sprintf("203.0.113.%d", 21+i)
		w.Net.Name(name+".test", address)
		s.Write(name+".conf", fmt.Sprintf("HostKey %[1]s\nHostCertificate %[1]s-cert.pub\nAuthorizedKeysFile %s\nTrustedUserCAKeys %s\n"+
			"StrictModes no\nPidFile none\nListenAddress %s:22\nListenAddress %[4]s:2222\n", s.Path(name), s.Path("authorised"), s.Path("ca.pub"), address))
		s.Start(w.Net.StartFar, "port 22.", "sshd", "-D", "-e", "-f", name+".conf")
		s.hostKey[name] = strings.Join(strings.Fields(w.Read(s.Path(name + ".pub")))[:2], " ")
		known += name + ".test " + s.hostKey[name] + "\n"
	}
	w.Write("~/.ssh/known_hosts", known)
	w.Outside("ssh-keygen -H -f ~/.ssh/known_hosts").Succeeds()
	return s
}

// authorise has both servers accept these keys of ~/.ssh, and no others.
func (s sshHosts) authorise(keys ...string) {
	text := ""
	for _, name := range keys {
		text += s.W.Read("~/.ssh/" + name + ".pub")
	}
	s.Write("authorised", text)
}

func loggedIn(r e2e.Result) {
	r.Helper()
	r.Check(r.Status == 0 && strings.Contains(r.Stdout, "welcome"), "a login")
}

func notLoggedIn(r e2e.Result) e2e.Result {
	r.Helper()
	return r.Check(r.Status == 255 && !strings.Contains(r.Stdout, "welcome"), "no login").Says("Permission denied")
}

func TestSSHSignsOnlyForTheNamedHost(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		s := serveTwoSSHHosts(w)
		loggedIn(w.Outside("ssh -i ~/.ssh/id tester@second.test echo welcome"))
		w.Policy(reachSecond + sshCredential(`"named.test"`, sshKeyFile))
		r := w.StartShell()
		loggedIn(r.Do("ssh tester@named.test echo welcome"))
		loggedIn(r.Do("ssh -o PubkeyAuthentication=unbound -o HostKeyAlgorithms=ssh-ed25519 tester@named.test echo welcome"))
		notLoggedIn(r.Do(sshAnywhere + "tester@second.test echo welcome")).Says("agent refused operation")
		notLoggedIn(r.Do("ssh -o HostKeyAlias=named.test " + sshAnywhere[4:] + "tester@second.test echo welcome"))
		r.Do("cat /run/postern/ssh/known_hosts").Prints("named.test " + s.hostKey["named"])
		r.Do("ssh-add -L | tee /tmp/id.pub").Says("credential.deploy").Omits("me@laptop")
		r.Do("echo text | ssh-keygen -Y sign -n git -f /tmp/id.pub").Fails().Omits("SIGNATURE")
		r.Do("ssh-add -D").Fails()
		r.Do("ssh-keygen -q -t ed25519 -N '' -f /tmp/own && ssh-add /tmp/own").Fails()
		// The named host itself can't use a forwarded agent, not even to log in to itself.
		notLoggedIn(r.Do("ssh -A tester@named.test 'ssh-add -L; " + sshAnywhere + "-o BatchMode=yes tester@named.test echo welcome'")).Says("has no identities")
		r.Do("postern why").Says("an SSH login as tester", "is not known for any host")
		r.Wait().Says("blocked an SSH login as tester", "signs only logins", "ssh -J", "in this run:")

		signed := w.WantLogged(audit.Event{Kind: audit.SSH, Decision: audit.Allow, Host: "named.test", Port: 22, Rule: "credential.deploy", Credential: "deploy"})
		refused := w.WantLogged(audit.Event{Kind: audit.SSH, Decision: audit.Deny, Reason: audit.HostKey})
		connected := w.WantLogged(audit.Event{Kind: audit.Connect, Decision: audit.Allow, Host: "named.test", Port: 22, Rule: "credential.deploy"})
		if signed.User != "tester" || refused.User != "tester" || connected.Inspect {
			w.Errorf("the log has %+v, %+v and %+v", signed, refused, connected)
		}
		w.Postern("log", "--kind", "ssh").Says("tester@named.test:22", "signed with SHA256:")
		w.Postern("log", "--blocked").Says("an SSH login as tester", "name the host in an ssh credential")

		w.Policy(sshCredential(`"named.test", "second.test"`, sshKeyFile))
		loggedIn(w.Inside("ssh tester@second.test echo welcome"))
	})
}

func TestTheSSHKeyIsNowhereInside(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		serveTwoSSHHosts(w)
		private := w.Read("~/.ssh/id")
		// The fifth line has most of the private half.
		line := strings.Split(private, "\n")[4]
		const grants = "filesystem { read = [\"~/.ssh\"] }\nenvironment { pass = [\"*\"] }\n"
		w.Policy(grants)
		w.SearchInside(line, "").Says("found in")

		w.Env = append(w.Env, "COPY="+private)
		w.Policy(grants + sshCredential(`"named.test"`, sshKeyFile))
		w.SearchInside(line, "ssh -n tester@named.test echo welcome; ls ~/.ssh", private).Says("welcome", "id.pub").Omits("found in")
		w.Outside(`cat ~/.local/state/postern/workspaces/*/logs/*`).Says(`"kind":"ssh"`).Omits(line)
	})
}

func TestSSHFollowsThePolicyAndKnownHosts(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	s := serveTwoSSHHosts(w)
	const reach, login = `allow "named" { hosts = ["named.test:22"] }` + "\n", "ssh tester@named.test echo welcome"
	sound := reach + sshCredential(`"named.test"`, sshKeyFile)
	w.Policy(sound)
	r, reloads := w.StartShell(), 0
	reload := func(text string) {
		w.Write("~/.config/postern/next", text)
		w.Must(os.Rename(w.Path("~/.config/postern/next"), w.Path("~/.config/postern/policy.hcl")))
		reloads++
		w.Eventually("the policy is reloaded", func() bool {
			return strings.Count(w.Postern("log", "--json").Stdout, `"reason":"reloaded"`) >= reloads
		})
	}
	// A reload is logged just before it counts.
	until := func(want string) e2e.Result {
		return r.Do("for i in $(seq 200); do " + login + "; test $? = " + want + " && break; done; " + login)
	}
	loggedIn(r.Do(login))
	reload(strings.Replace(sound, `["tester"]`, `["git"]`, 1))
	notLoggedIn(until("255"))
	reload(sound)
	loggedIn(until("0"))

	known := w.Read("~/.ssh/known_hosts")
	w.Write("~/.ssh/known_hosts", known+"@revoked * "+s.hostKey["named"]+"\n")
	notLoggedIn(r.Do(login))
	w.Write("~/.ssh/known_hosts", known)
	loggedIn(r.Do(login))

	reload(reach)
	notLoggedIn(until("255"))
	r.Wait().Says("ssh tester@named.test:22: credential.deploy does not name this user", "add the user to users", "its host key is revoked")
}

func TestKindsOfSSHKeyAndHostKey(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	s := serveTwoSSHHosts(w)
	w.Outside(`set -e; cd ~/.ssh; ssh-keygen -q -t rsa -b 2048 -m PEM -N '' -f rsa; ssh-keygen -q -t ecdsa -a 1 -N 'made-up phrase' -f locked
		cp -p rsa certified; cp rsa.pub certified.pub; ssh-keygen -q -s ca -I me -n tester certified.pub`).Succeeds()
	w.Env = append(w.Env, "PHRASE=made-up phrase", "WRONG=another phrase")
	try := func(hosts, settings, options string) e2e.Result {
		w.Policy(reachSecond + sshCredential(hosts, settings))
		return w.Inside("ssh " + options + " tester@named.test echo welcome")
	}
	const named, locked = `"named.test"`, `key = file("~/.ssh/locked")` + "\n"
	s.authorise("rsa", "locked")
	loggedIn(try(named, `key = file("~/.ssh/rsa")`, "-o PubkeyAcceptedAlgorithms=rsa-sha2-256"))
	loggedIn(try(named, locked+`passphrase = env("PHRASE")`, ""))
	notLoggedIn(try(named, locked+`passphrase = env("WRONG")`, "")).Says(`env("WRONG") is not the passphrase`)
	notLoggedIn(try(named, locked, "")).Says("is encrypted; add passphrase")
	s.authorise("id")
	notLoggedIn(try(named, `key = file("~/.ssh/rsa")`, ""))
	loggedIn(try(named, `key = file("~/.ssh/certified")`, ""))
	loggedIn(try(named, "key = file(\"~/.ssh/rsa\")\ncertificate = file(\"~/.ssh/certified-cert.pub\")", ""))

	w.Write("~/.ssh/known_hosts", "")
	notLoggedIn(try(named, sshKeyFile, sshAnywhere[4:])).Says("can't log in to named.test:22, whose host key is not known")
	loggedIn(try(named, sshKeyFile+fmt.Sprintf("\nhost_keys = [%q]", s.hostKey["named"]), ""))
	w.Write("~/.ssh/known_hosts", "[named.test]:2222 "+s.hostKey["named"])
	loggedIn(try(`"named.test:2222"`, sshKeyFile, "-p 2222"))

	// The authority vouches for both hosts, and the credential still names one.
	w.Write("~/.ssh/known_hosts", "@cert-authority *.test "+w.Read(s.Path("ca.pub")))
	loggedIn(try(named, sshKeyFile, ""))
	notLoggedIn(w.Inside(sshAnywhere + "tester@second.test echo welcome"))
	w.WantLogged(audit.Event{Kind: audit.SSH, Reason: audit.HostKey})
}

func TestSSHThroughTheHostsAgent(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		serveTwoSSHHosts(w)
		socket := w.Path("~/.ssh/agent")
		agent := w.Start(w.Command("ssh-agent", "-D", "-a", socket))
		w.Cleanup(func() { _ = agent.Cmd.Process.Kill(); _ = agent.Cmd.Wait() })
		w.Env = append(w.Env, "SSH_AUTH_SOCK="+socket)
		w.Eventually("the agent listens", func() bool { return w.Outside("ssh-add -l").Status == 1 })
		loggedIn(w.Outside("ssh-add ~/.ssh/ca ~/.ssh/id && ssh tester@second.test echo welcome"))
		const grants = "filesystem { read = [\"~/.ssh\"] }\nenvironment { pass = [\"*\"] }\n" + reachSecond
		only := func(key string) string {
			fingerprint := strings.Fields(w.Outside("ssh-keygen -lf ~/.ssh/" + key).Succeeds().Stdout)[1]
			return fmt.Sprintf("agent = true\nagent_keys = [%q]", fingerprint)
		}

		w.Policy(grants + sshCredential(`"named.test"`, only("id")))
		r := w.StartShell()
		loggedIn(r.Do("ssh tester@named.test echo welcome"))
		notLoggedIn(r.Do("ssh tester@second.test echo welcome"))
		r.Do("ssh-add -l | wc -l").Prints("1")
		r.Do("SSH_AUTH_SOCK=" + socket + " ssh-add -l").Exits(2)
		r.Do("ssh-add -D").Fails()
		w.Outside("ssh-add -l | wc -l").Prints("2")
		// The agent's own limits hold too, so it must hear of the session. It takes no certificate for the key in it.
		const uncertified = "ssh -o HostKeyAlgorithms=ssh-ed25519 tester@named.test echo welcome"
		w.Outside("ssh-add -D && ssh-add -h named.test ~/.ssh/id").Succeeds()
		loggedIn(r.Do(uncertified))
		w.Outside("ssh-add -D && ssh-add -h second.test ~/.ssh/id").Succeeds()
		notLoggedIn(r.Do(uncertified))
		r.Wait().Says("your SSH agent has none")

		w.Outside("ssh-add -D && ssh-add ~/.ssh/ca ~/.ssh/id").Succeeds()
		w.Policy(sshCredential(`"named.test"`, only("ca")))
		notLoggedIn(w.Inside("ssh tester@named.test echo welcome"))
		w.Policy(sshCredential(`"named.test"`, "agent = true"))
		loggedIn(w.Inside("ssh tester@named.test echo welcome"))
		w.Policy(fmt.Sprintf("filesystem { sockets = [%q] }\n", socket) + sshCredential(`"named.test"`, "agent = true"))
		w.Inside("true").Exits(125).Says("would limit nothing")
	})
}

func TestAProjectsSSHCredential(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	w.Need("git")
	s := serveTwoSSHHosts(w)
	for _, settings := range []string{sshKeyFile, "agent = true"} {
		w.Write("postern.hcl", sshCredential(`"named.test"`, settings))
		w.Inside("true", "--trust").Exits(125).Says("may take an SSH key only from env() and store()")
	}
	w.Env = append(w.Env, "DEPLOY_KEY="+w.Read("~/.ssh/id"))
	w.Write("hosts", "named.test "+s.hostKey["named"]+"\n")
	w.Write("postern.hcl", sshCredential(`"named.test"`, "key = env(\"DEPLOY_KEY\")\nknown_hosts = [\"hosts\"]"))
	w.Postern("trust", "--yes").Succeeds().Says(`logs in by SSH as tester, with the key env("DEPLOY_KEY"), to named.test; host keys from hosts`)
	s.Prepare("git init -q -b main repo; git -C repo -c user.name=t -c user.email=t@example.test commit -q --allow-empty -m welcome")
	clone := "git clone -q tester@named.test:" + s.Path("repo") + " /tmp/r && git -C /tmp/r log --oneline"
	loggedIn(w.Inside(clone + " && ! echo >>hosts"))

	loggedIn(w.Inside(strings.ReplaceAll(clone, "/tmp/r", "copy"), "--posture", "landlock"))
	w.Net.ReplaceDir("/etc/ssh", nil)
	loggedIn(w.Inside(clone))

	w.Write("hosts", "named.test "+s.hostKey["second"]+"\n")
	w.Inside("true").Exits(125).Says("has changed since it was trusted")

	w.Must(os.Remove(w.Path("postern.hcl")))
	w.Cwd = w.Path("~/code/other")
	w.Write("~/code/other/.keep", "")
	w.Policy("filesystem { write = [\"~/.ssh\"] }\n" + sshCredential(`"named.test"`, `key = env("DEPLOY_KEY")`))
	w.Inside("true").Exits(125).Says("depends on ~/.ssh/known_hosts, which the sandbox could change")
}

func TestSSHReadsTheSystemsSettings(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		w.Need("ssh")
		w.AddAccounts()
		w.Net.ReplaceDir("/etc/ssh", map[string]string{
			"ssh_config":             "Include /etc/ssh/ssh_config.d/*.conf\n",
			"ssh_config.d/port.conf": "Port 2201\n",
			"ssh_config.d/user.conf": "User private\n",
		})
		const hide = `filesystem { hide = ["/etc/ssh/ssh_config.d/user.conf"] }` + "\n"
		w.Write("~/.ssh/id", "never read")
		for _, rules := range []string{reachSecond, sshCredential(`"named.test"`, sshKeyFile)} {
			w.Policy(rules)
			w.Inside("ssh -G second.test").Succeeds().Says("port 2201", "user private")
			w.Policy(rules + hide)
			w.Inside("ssh -G second.test").Succeeds().Says("port 2201").Omits("user private")
		}
	})
}

func TestSSHRemotesAreRewritten(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		w.ServeGit()
		const rule = "allow \"forge\" {\nhosts = [\"docs.test\"]\nrewrite_ssh = %t\n}"
		// No ssh is run, so none can be what makes it work.
		const clone = `export GIT_SSH_COMMAND=false
			for url in git@docs.test:git/repo.git git@docs.test:/git/repo.git ssh://git@docs.test/git/repo.git ssh://git@docs.test:22/git/repo.git; do
				rm -rf /tmp/r; git clone -q $url /tmp/r && git -C /tmp/r push -q origin main:pushed && test $(git -C /tmp/r config remote.origin.url) = $url && cat /tmp/r/file
			done; git ls-remote --get-url git@docs.test.example:a`
		w.Policy(fmt.Sprintf(rule, false))
		w.Inside(clone).Omits("content")
		w.Policy(fmt.Sprintf(rule, true))
		w.Inside(clone).Prints(strings.Repeat("content\n", 4) + "git@docs.test.example:a")
		w.Outside("git -C ~/served/repo.git branch").Says("pushed")
	})
}
