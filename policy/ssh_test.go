package policy_test

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/postern/postern/policy"
)

const (
	sshHostKey = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAB"
	soundSSH   = `credential "deploy" {
		hosts = ["git.test", "other.test:2222"]
		ssh {
			users = ["git"]
			key   = env("KEY")
		}
	}
	`
)

func loadSSH(t *testing.T, admin, user string, running *policy.Policy) *policy.Policy {
	t.Helper()
	a, u := filepath.FromSlash("/admin.hcl"), filepath.FromSlash("/user.hcl")
	p, err := policy.Load(policy.Config{
		Files:    []policy.File{{Layer: policy.Admin, Path: a}, {Layer: policy.User, Path: u}},
		Contents: map[string]string{a: admin, u: user}, Running: running,
	})
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func TestAnSSHCredentialIsATunnelAndNoMore(t *testing.T) {
	p := mustLoad(t, soundSSH)
	for text, want := range map[string]policy.Verdict{
		"git.test:22": policy.Allow, "other.test:2222": policy.Allow, "git.test:443": policy.Deny, "other.test:22": policy.Deny,
	} {
		target, _ := policy.ParseTarget(text, 0)
		if d := p.DecideConnection(target); d.Verdict != want || d.Inspect || p.DecideSSH(p.SSH()[0], target).Verdict != want || p.CredentialsAt(target) != nil {
			t.Errorf("%s gets %+v", text, d)
		}
	}
	if p.Credentials() != nil || !slices.Contains(p.Settings().Environment.Secret, "KEY") {
		t.Errorf("the broker gets %v, and the sandbox is kept from %v", p.Credentials(), p.Settings().Environment.Secret)
	}
}

func TestSSHSlips(t *testing.T) {
	const key = `key   = env("KEY")`
	wantSlipsCaught(t, soundSSH, []slip{
		{`"git.test"`, `"*.git.test"`, "takes no pattern"},
		{`"git.test"`, `"git.test:*"`, "takes no pattern"},
		{`"git.test"`, `"10.0.0.0/8"`, "takes no pattern"},
		{`"git.test"`, `"git@git.test"`, "the user goes in"},
		{`"git.test"`, `"git.test:443"`, `protocol = "tcp"`},
		{`hosts = ["git.test", "other.test:2222"]`, ``, "names no host"},
		{`ssh {`, "secret = env(\"A\")\nssh {", "secret is for HTTP"},
		{`ssh {`, "ssh {\n}\nssh {", "one ssh block"},
		{`ssh {`, `shh {`, `"ssh"?`},
		{`["git"]`, `[]`, "needs the users"},
		{`["git"]`, `["*"]`, "one by one"},
		{`users`, `user`, `"users"?`},
		{key, ``, "needs a key"},
		{key, `key = "~/.ssh/id"`, "never written in a policy"},
		{key, `key = file("~/.ssh/id.pub")`, "remove .pub"},
		{key, key + "\nagent = true", "remove agent"},
		{key, key + "\nagent_keys = [\"" + sshHostKey + "\"]", "add agent = true"},
		{key, "agent = true\nagent_keys = []", "can sign nothing"},
		{key, "agent = true\nagent_keys = [\"SHA256:short\"]", "ssh-add -l"},
		{key, key + "\nhost_keys = []", "no host would be known"},
		{key, key + "\nhost_keys = [\"SHA256:abc\"]", "a host key is a public key"},
		{key, key + "\nknown_hosts = [\"missing\"]", "can't read it"},
		{key, key + "\nknown_hosts = [\"postern.hcl\"]", "postern.hcl:1 is not a host"},
	})
}

func TestWhatBindsAnSSHLogin(t *testing.T) {
	const open = `allow "open" { hosts = ["git.test:22"] }` + "\n"
	byAgent := strings.Replace(soundSSH, `key   = env("KEY")`, "agent = true", 1)
	for _, c := range []struct {
		admin, user string
		want        policy.Verdict
	}{
		{"", soundSSH, policy.Allow},
		{"", soundSSH + `ask "first" { hosts = ["git.test"] }`, policy.Allow},
		{"", soundSSH + `deny "no" { hosts = ["git.test"] }`, policy.Deny},
		{"", open + strings.Replace(soundSSH, "ssh {", "expires = \"2001-01-01\"\nssh {", 1), policy.Deny},
		{`limit { hosts = ["git.test:22"] }`, soundSSH, policy.Allow},
		{`limit { hosts = ["git.test"] }`, soundSSH, policy.Deny},
		{open + `limit { hosts = ["else.test"] }`, soundSSH, policy.Deny},
		{open + `limit { user_rules = false }`, soundSSH, policy.Deny},
		{open + `limit { secrets = ["env"] }`, soundSSH, policy.Allow},
		{open + `limit { secrets = ["store"] }`, soundSSH, policy.Deny},
		{open + `limit { secrets = ["env"] }`, byAgent, policy.Deny},
		{`limit { secrets = ["ssh_agent"] }`, byAgent, policy.Allow},
		{byAgent + "limit {\nhosts = []\nsecrets = []\n}", "", policy.Allow},
	} {
		p, got := loadSSH(t, c.admin, c.user, nil), policy.Deny
		for _, credential := range p.SSH() {
			got = p.DecideSSH(credential, credential.Targets[0]).Verdict
		}
		if got != c.want || c.user == soundSSH && !slices.Contains(p.Settings().Environment.Secret, "KEY") {
			t.Errorf("under %s\n%s\ngets %s, and keeps back %v", c.admin, c.user, got, p.Settings().Environment.Secret)
		}
	}
}

func TestAReloadCantChangeAnSSHKey(t *testing.T) {
	running := loadSSH(t, "", soundSSH, nil)
	for _, c := range []struct {
		old, new, postponed string
		rules               int
	}{
		{`["git"]`, `["git", "me"]`, "", 1},
		{soundSSH, ``, "", 0},
		{`"git.test", `, ``, "", 1},
		{`"git.test"`, `"new.test"`, "known_hosts", 1},
		{`env("KEY")`, `env("OTHER")`, "off until then", 0},
		{`"deploy"`, `"second"`, "off until then", 0},
	} {
		running = loadSSH(t, "", strings.Replace(soundSSH, c.old, c.new, 1), running)
		if got := strings.Join(running.Settings().Postponed, ""); len(running.SSH()) != c.rules || len(running.Rules()) != c.rules ||
			!strings.Contains(got, c.postponed) || c.postponed == "" && got != "" {
			t.Errorf("with %s: %d credentials, %d rules, postponed %q", c.new, len(running.SSH()), len(running.Rules()), got)
		}
	}
}

func TestRewriteSSH(t *testing.T) {
	const sound = "allow \"forge\" {\nhosts = [\"git.test\", \"*.cdn.test\", \"own.test:8443\"]\nrewrite_ssh = true\n}\n"
	if got := fmt.Sprint(mustLoad(t, sound).Settings().HTTPSRemotes); got != "[git.test:443 own.test:8443]" {
		t.Errorf("got %s", got)
	}
	wantSlipsCaught(t, sound, []slip{
		{`"git.test", "*.cdn.test", "own.test:8443"`, `".git.test", "own.test:22"`, "named exactly"},
		{`"*.cdn.test"`, `"own.test"`, "only one port"},
		{`allow`, `deny`, `unknown key "rewrite_ssh"`},
	})
}
