//go:build linux

package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/postern/postern/audit"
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
	server
	hostKey map[string]string
}

// serveTwoSSHHosts leaves the key in ~/.ssh/id, and both hosts in a hashed known_hosts.
func (w *world) serveTwoSSHHosts() sshHosts {
	w.need("ssh", "ssh-keygen", "ssh-agent", "ssh-add", "sshd")
	w.addAccounts()
	// As on Debian and Fedora, the system's settings include a file of root's.
	w.net.ReplaceDir("/etc/ssh", map[string]string{
		"ssh_config": "Include /etc/ssh/ssh_config.d/*.conf\n", "ssh_config.d/batch.conf": "BatchMode yes\n",
	})
	s := sshHosts{w.newServer("named.test"), map[string]string{}}
	s.prepare(`for key in named second ca; do ssh-keygen -q -t ed25519 -N '' -f $key; done
		for key in named second; do ssh-keygen -q -s ca -h -I $key -n $key.test $key.pub; done`)
	w.write("~/.ssh/ca", w.read(s.path("ca")))
	w.outside(`set -e; cd ~/.ssh; chmod 700 .; chmod 600 ca; ssh-keygen -q -t ed25519 -N '' -C me@laptop -f id`).succeeds()
	s.authorise("id")
	known := ""
	for i, name := range []string{"named", "second"} {
		address := fmt.Sprintf("203.0.113.%d", 21+i)
		w.net.Name(name+".test", address)
		s.write(name+".conf", fmt.Sprintf("HostKey %[1]s\nHostCertificate %[1]s-cert.pub\nAuthorizedKeysFile %s\nTrustedUserCAKeys %s\n"+
			"StrictModes no\nPidFile none\nListenAddress %s:22\nListenAddress %[4]s:2222\n", s.path(name), s.path("authorised"), s.path("ca.pub"), address))
		s.start(w.net.StartFar, "port 22.", "sshd", "-D", "-e", "-f", name+".conf")
		s.hostKey[name] = strings.Join(strings.Fields(w.read(s.path(name + ".pub")))[:2], " ")
		known += name + ".test " + s.hostKey[name] + "\n"
	}
	w.write("~/.ssh/known_hosts", known)
	w.outside("ssh-keygen -H -f ~/.ssh/known_hosts").succeeds()
	return s
}

// authorise has both servers accept these keys of ~/.ssh, and no others.
func (s sshHosts) authorise(keys ...string) {
	text := ""
	for _, name := range keys {
		text += s.w.read("~/.ssh/" + name + ".pub")
	}
	s.write("authorised", text)
}

func (r result) loggedIn() {
	r.Helper()
	r.check(r.status == 0 && strings.Contains(r.stdout, "welcome"), "a login")
}

func (r result) notLoggedIn() result {
	r.Helper()
	return r.check(r.status == 255 && !strings.Contains(r.stdout, "welcome"), "no login").says("Permission denied")
}

func TestSSHSignsOnlyForTheNamedHost(t *testing.T) {
	eachUser(t, func(w *world) {
		s := w.serveTwoSSHHosts()
		w.outside("ssh -i ~/.ssh/id tester@second.test echo welcome").loggedIn()
		w.policy(reachSecond + sshCredential(`"named.test"`, sshKeyFile))
		r := w.liveRun()
		r.do("ssh tester@named.test echo welcome").loggedIn()
		r.do("ssh -o PubkeyAuthentication=unbound -o HostKeyAlgorithms=ssh-ed25519 tester@named.test echo welcome").loggedIn()
		r.do(sshAnywhere + "tester@second.test echo welcome").notLoggedIn().says("agent refused operation")
		r.do("ssh -o HostKeyAlias=named.test " + sshAnywhere[4:] + "tester@second.test echo welcome").notLoggedIn()
		r.do("cat /run/postern/ssh/known_hosts").prints("named.test " + s.hostKey["named"])
		r.do("ssh-add -L | tee /tmp/id.pub").says("credential.deploy").omits("me@laptop")
		r.do("echo text | ssh-keygen -Y sign -n git -f /tmp/id.pub").fails().omits("SIGNATURE")
		r.do("ssh-add -D").fails()
		r.do("ssh-keygen -q -t ed25519 -N '' -f /tmp/own && ssh-add /tmp/own").fails()
		// The named host itself can't use a forwarded agent, not even to log in to itself.
		r.do("ssh -A tester@named.test 'ssh-add -L; " + sshAnywhere + "-o BatchMode=yes tester@named.test echo welcome'").notLoggedIn().says("has no identities")
		r.do("postern why").says("an SSH login as tester", "is not known for any host")
		r.wait().says("blocked an SSH login as tester", "signs only logins", "ssh -J", "in this run:")

		signed := w.logged(audit.Event{Kind: audit.SSH, Decision: audit.Allow, Host: "named.test", Port: 22, Rule: "credential.deploy", Credential: "deploy"})
		refused := w.logged(audit.Event{Kind: audit.SSH, Decision: audit.Deny, Reason: audit.HostKey})
		connected := w.logged(audit.Event{Kind: audit.Connect, Decision: audit.Allow, Host: "named.test", Port: 22, Rule: "credential.deploy"})
		if signed.User != "tester" || refused.User != "tester" || connected.Inspect {
			w.Errorf("the log has %+v, %+v and %+v", signed, refused, connected)
		}
		w.postern("log", "--kind", "ssh").says("tester@named.test:22", "signed with SHA256:")
		w.postern("log", "--blocked").says("an SSH login as tester", "name the host in an ssh credential")

		w.policy(sshCredential(`"named.test", "second.test"`, sshKeyFile))
		w.inside("ssh tester@second.test echo welcome").loggedIn()
	})
}

func TestTheSSHKeyIsNowhereInside(t *testing.T) {
	eachUser(t, func(w *world) {
		w.serveTwoSSHHosts()
		private := w.read("~/.ssh/id")
		// The fifth line has most of the private half.
		search := func(before string, args ...string) result {
			p := w.start(w.command(append([]string{binary(), "run", "sh", "-c", before + "\n" + python(search), "sh"}, args...)...))
			fmt.Fprintln(p.stdin, strings.Split(private, "\n")[4])
			return p.wait().says("searched True")
		}
		const grants = "filesystem { read = [\"~/.ssh\"] }\nenvironment { pass = [\"*\"] }\n"
		w.policy(grants)
		search("").says("found in")

		w.env = append(w.env, "COPY="+private)
		w.policy(grants + sshCredential(`"named.test"`, sshKeyFile))
		search("ssh -n tester@named.test echo welcome; ls ~/.ssh", private).says("welcome", "id.pub").omits("found in")
		w.outside(`cat ~/.local/state/postern/workspaces/*/logs/*`).says(`"kind":"ssh"`).omits(strings.Split(private, "\n")[4])
	})
}

func TestSSHFollowsThePolicyAndKnownHosts(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	s := w.serveTwoSSHHosts()
	const reach, login = `allow "named" { hosts = ["named.test:22"] }` + "\n", "ssh tester@named.test echo welcome"
	sound := reach + sshCredential(`"named.test"`, sshKeyFile)
	w.policy(sound)
	r, reloads := w.liveRun(), 0
	reload := func(text string) {
		w.write("~/.config/postern/next", text)
		w.must(os.Rename(w.path("~/.config/postern/next"), w.path("~/.config/postern/policy.hcl")))
		reloads++
		w.eventually("the policy is reloaded", func() bool {
			return strings.Count(w.postern("log", "--json").stdout, `"reason":"reloaded"`) >= reloads
		})
	}
	// A reload is logged just before it counts.
	until := func(want string) result {
		return r.do("for i in $(seq 200); do " + login + "; test $? = " + want + " && break; done; " + login)
	}
	r.do(login).loggedIn()
	reload(strings.Replace(sound, `["tester"]`, `["git"]`, 1))
	until("255").notLoggedIn()
	reload(sound)
	until("0").loggedIn()

	known := w.read("~/.ssh/known_hosts")
	w.write("~/.ssh/known_hosts", known+"@revoked * "+s.hostKey["named"]+"\n")
	r.do(login).notLoggedIn()
	w.write("~/.ssh/known_hosts", known)
	r.do(login).loggedIn()

	reload(reach)
	until("255").notLoggedIn()
	r.wait().says("ssh tester@named.test:22: credential.deploy does not name this user", "add the user to users", "its host key is revoked")
}

func TestKindsOfSSHKeyAndHostKey(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	s := w.serveTwoSSHHosts()
	w.outside(`set -e; cd ~/.ssh; ssh-keygen -q -t rsa -b 2048 -m PEM -N '' -f rsa; ssh-keygen -q -t ecdsa -a 1 -N 'made-up phrase' -f locked
		cp -p rsa certified; cp rsa.pub certified.pub; ssh-keygen -q -s ca -I me -n tester certified.pub`).succeeds()
	w.env = append(w.env, "PHRASE=made-up phrase", "WRONG=another phrase")
	try := func(hosts, settings, options string) result {
		w.policy(reachSecond + sshCredential(hosts, settings))
		return w.inside("ssh " + options + " tester@named.test echo welcome")
	}
	const named, locked = `"named.test"`, `key = file("~/.ssh/locked")` + "\n"
	s.authorise("rsa", "locked")
	try(named, `key = file("~/.ssh/rsa")`, "-o PubkeyAcceptedAlgorithms=rsa-sha2-256").loggedIn()
	try(named, locked+`passphrase = env("PHRASE")`, "").loggedIn()
	try(named, locked+`passphrase = env("WRONG")`, "").notLoggedIn().says(`env("WRONG") is not the passphrase`)
	try(named, locked, "").notLoggedIn().says("is encrypted; add passphrase")
	s.authorise("id")
	try(named, `key = file("~/.ssh/rsa")`, "").notLoggedIn()
	try(named, `key = file("~/.ssh/certified")`, "").loggedIn()
	try(named, "key = file(\"~/.ssh/rsa\")\ncertificate = file(\"~/.ssh/certified-cert.pub\")", "").loggedIn()

	w.write("~/.ssh/known_hosts", "")
	try(named, sshKeyFile, sshAnywhere[4:]).notLoggedIn().says("can't log in to named.test:22, whose host key is not known")
	try(named, sshKeyFile+fmt.Sprintf("\nhost_keys = [%q]", s.hostKey["named"]), "").loggedIn()
	w.write("~/.ssh/known_hosts", "[named.test]:2222 "+s.hostKey["named"])
	try(`"named.test:2222"`, sshKeyFile, "-p 2222").loggedIn()

	// The authority vouches for both hosts, and the credential still names one.
	w.write("~/.ssh/known_hosts", "@cert-authority *.test "+w.read(s.path("ca.pub")))
	try(named, sshKeyFile, "").loggedIn()
	w.inside(sshAnywhere + "tester@second.test echo welcome").notLoggedIn()
	w.logged(audit.Event{Kind: audit.SSH, Reason: audit.HostKey})
}

func TestSSHThroughTheHostsAgent(t *testing.T) {
	eachUser(t, func(w *world) {
		w.serveTwoSSHHosts()
		socket := w.path("~/.ssh/agent")
		agent := w.start(w.command("ssh-agent", "-D", "-a", socket))
		w.Cleanup(func() { _ = agent.cmd.Process.Kill(); _ = agent.cmd.Wait() })
		w.env = append(w.env, "SSH_AUTH_SOCK="+socket)
		w.eventually("the agent listens", func() bool { return w.outside("ssh-add -l").status == 1 })
		w.outside("ssh-add ~/.ssh/ca ~/.ssh/id && ssh tester@second.test echo welcome").loggedIn()
		const grants = "filesystem { read = [\"~/.ssh\"] }\nenvironment { pass = [\"*\"] }\n" + reachSecond
		only := func(key string) string {
			fingerprint := strings.Fields(w.outside("ssh-keygen -lf ~/.ssh/" + key).succeeds().stdout)[1]
			return fmt.Sprintf("agent = true\nagent_keys = [%q]", fingerprint)
		}

		w.policy(grants + sshCredential(`"named.test"`, only("id")))
		r := w.liveRun()
		r.do("ssh tester@named.test echo welcome").loggedIn()
		r.do("ssh tester@second.test echo welcome").notLoggedIn()
		r.do("ssh-add -l | wc -l").prints("1")
		r.do("SSH_AUTH_SOCK=" + socket + " ssh-add -l").exits(2)
		r.do("ssh-add -D").fails()
		w.outside("ssh-add -l | wc -l").prints("2")
		// The agent's own limits hold too, so it must hear of the session. It takes no certificate for the key in it.
		const uncertified = "ssh -o HostKeyAlgorithms=ssh-ed25519 tester@named.test echo welcome"
		w.outside("ssh-add -D && ssh-add -h named.test ~/.ssh/id").succeeds()
		r.do(uncertified).loggedIn()
		w.outside("ssh-add -D && ssh-add -h second.test ~/.ssh/id").succeeds()
		r.do(uncertified).notLoggedIn()
		r.wait().says("your SSH agent has none")

		w.outside("ssh-add -D && ssh-add ~/.ssh/ca ~/.ssh/id").succeeds()
		w.policy(sshCredential(`"named.test"`, only("ca")))
		w.inside("ssh tester@named.test echo welcome").notLoggedIn()
		w.policy(sshCredential(`"named.test"`, "agent = true"))
		w.inside("ssh tester@named.test echo welcome").loggedIn()
		w.policy(fmt.Sprintf("filesystem { sockets = [%q] }\n", socket) + sshCredential(`"named.test"`, "agent = true"))
		w.inside("true").exits(125).says("would limit nothing")
	})
}

func TestAProjectsSSHCredential(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	w.need("git")
	s := w.serveTwoSSHHosts()
	for _, settings := range []string{sshKeyFile, "agent = true"} {
		w.write("postern.hcl", sshCredential(`"named.test"`, settings))
		w.inside("true", "--trust").exits(125).says("may take an SSH key only from env() and store()")
	}
	w.env = append(w.env, "DEPLOY_KEY="+w.read("~/.ssh/id"))
	w.write("hosts", "named.test "+s.hostKey["named"]+"\n")
	w.write("postern.hcl", sshCredential(`"named.test"`, "key = env(\"DEPLOY_KEY\")\nknown_hosts = [\"hosts\"]"))
	w.postern("trust", "--yes").succeeds().says(`logs in by SSH as tester, with the key env("DEPLOY_KEY"), to named.test; host keys from hosts`)
	s.prepare("git init -q -b main repo; git -C repo -c user.name=t -c user.email=t@example.test commit -q --allow-empty -m welcome")
	clone := "git clone -q tester@named.test:" + s.path("repo") + " /tmp/r && git -C /tmp/r log --oneline"
	w.inside(clone + " && ! echo >>hosts").loggedIn()

	w.inside(strings.ReplaceAll(clone, "/tmp/r", "copy"), "--posture", "landlock").loggedIn()
	w.net.ReplaceDir("/etc/ssh", nil)
	w.inside(clone).loggedIn()

	w.write("hosts", "named.test "+s.hostKey["second"]+"\n")
	w.inside("true").exits(125).says("has changed since it was trusted")

	w.must(os.Remove(w.path("postern.hcl")))
	w.cwd = w.path("~/code/other")
	w.write("~/code/other/.keep", "")
	w.policy("filesystem { write = [\"~/.ssh\"] }\n" + sshCredential(`"named.test"`, `key = env("DEPLOY_KEY")`))
	w.inside("true").exits(125).says("depends on ~/.ssh/known_hosts, which the sandbox could change")
}

func TestSSHReadsTheSystemsSettings(t *testing.T) {
	eachUser(t, func(w *world) {
		w.need("ssh")
		w.addAccounts()
		w.net.ReplaceDir("/etc/ssh", map[string]string{
			"ssh_config":             "Include /etc/ssh/ssh_config.d/*.conf\n",
			"ssh_config.d/port.conf": "Port 2201\n",
			"ssh_config.d/user.conf": "User private\n",
		})
		const hide = `filesystem { hide = ["/etc/ssh/ssh_config.d/user.conf"] }` + "\n"
		w.write("~/.ssh/id", "never read")
		for _, rules := range []string{reachSecond, sshCredential(`"named.test"`, sshKeyFile)} {
			w.policy(rules)
			w.inside("ssh -G second.test").succeeds().says("port 2201", "user private")
			w.policy(rules + hide)
			w.inside("ssh -G second.test").succeeds().says("port 2201").omits("user private")
		}
	})
}

func TestSSHRemotesAreRewritten(t *testing.T) {
	eachUser(t, func(w *world) {
		w.serveGit()
		const rule = "allow \"forge\" {\nhosts = [\"docs.test\"]\nrewrite_ssh = %t\n}"
		// No ssh is run, so none can be what makes it work.
		const clone = `export GIT_SSH_COMMAND=false
			for url in git@docs.test:git/repo.git git@docs.test:/git/repo.git ssh://git@docs.test/git/repo.git ssh://git@docs.test:22/git/repo.git; do
				rm -rf /tmp/r; git clone -q $url /tmp/r && git -C /tmp/r push -q origin main:pushed && test $(git -C /tmp/r config remote.origin.url) = $url && cat /tmp/r/file
			done; git ls-remote --get-url git@docs.test.example:a`
		w.policy(fmt.Sprintf(rule, false))
		w.inside(clone).omits("content")
		w.policy(fmt.Sprintf(rule, true))
		w.inside(clone).prints(strings.Repeat("content\n", 4) + "git@docs.test.example:a")
		w.outside("git -C ~/served/repo.git branch").says("pushed")
	})
}
