//go:build linux

package fleet

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/postern/postern/internal/test/e2e"
)

const (
	vaultRootToken = "made-up-root-token"
	vaultSource    = `vault("secret/app", "key")`
)

const noUserRules = "user_rules = false"

func TestLimitCapsFiles(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	for _, name := range []string{"~/.bashrc", "~/notes/a", "~/cache/a", "~/tools/a"} {
		w.Write(name, name+"\n")
	}
	w.Must(os.Symlink("../.bashrc", w.Path("~/cache/link")))
	w.Policy("filesystem {\nread = [\"~/notes\"]\nwrite = [\"~/.bashrc\", \"~/cache\"]\n}")
	const (
		admins = "filesystem { read = [\"~/tools\"] }\n"
		probe  = "cat ~/notes/a ~/cache/a ~/tools/a; echo planted >>~/.bashrc; true"
	)
	w.AdminPolicy(admins + e2e.LimitWith(noUserRules))
	w.Inside(probe).Prints("~/tools/a").Says(`policy.hcl:3: write "~/.bashrc" is ignored`, `read "~/notes" is ignored`, e2e.LimitHelp)
	w.Postern("check", "--effective").Succeeds().Says("reads: ~/tools").Omits("writes:")

	w.AdminPolicy(admins + e2e.LimitWith(noUserRules, `read = ["~/notes"]`, `write = ["~/cache"]`))
	w.Inside(probe + "; echo new >~/cache/b").Prints("~/notes/a\n~/cache/a\n~/tools/a")
	w.Outside("cat ~/cache/b").Prints("new")

	w.Policy(`filesystem { write = ["~/cache/link"] }`)
	w.Inside("echo planted >>~/cache/link; true").Says(`write "~/cache/link" is ignored`)
	w.Outside("cat ~/.bashrc").Prints("~/.bashrc")

	w.Policy(`filesystem { write = ["~/.bashrc"] }`)
	w.AdminPolicy(e2e.LimitWith(corpHosts))
	w.Inside("echo planted >>~/.bashrc").Succeeds()
	w.Outside("cat ~/.bashrc").Says("planted")
}

func TestLimitCapsVariables(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	w.Env = append(w.Env, "CI_JOB=7", "PAYROLL=made-up")
	w.Policy(`environment { pass = ["*", "CI_*"] }`)
	const probe = `echo "[$CI_JOB] [$PAYROLL]"`
	for limit, want := range map[string]string{noUserRules: "[] []", `pass = ["CI*"]`: "[7] []", corpHosts: "[7] [made-up]"} {
		w.AdminPolicy(e2e.LimitWith(limit))
		w.Inside(probe).Prints(want)
	}
}

func TestLimitCapsFlags(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	w.Write("~/logs/keep", "")
	for _, c := range []struct {
		flags          []string
		admits, others string
	}{
		{[]string{"--expose", "8123:3000"}, `expose = [22, "8000-8999"]`, "expose = [3000]"},
		{[]string{"--expose", "8123", "--expose-to", "4711"}, "expose = [8123]\nexpose_to = [\"4711\"]", "expose = [8123]\nexpose_to = [\"4712\"]"},
		{[]string{"--log", w.Path("~/logs/run.jsonl")}, `logs = ["~/logs"]`, `logs = ["~/log"]`},
		{[]string{"--posture", "landlock"}, `postures = ["landlock"]`, `postures = ["full"]`},
	} {
		for _, limit := range []string{noUserRules, c.others} {
			w.AdminPolicy(e2e.LimitWith(limit))
			w.Inside("echo ran", c.flags...).Exits(125).Prints("").Says("does not allow", e2e.LimitHelp)
		}
		for _, limit := range []string{e2e.LimitWith(noUserRules) + e2e.LimitWith(c.admits), e2e.LimitWith(corpHosts)} {
			w.AdminPolicy(limit)
			w.Inside("echo ran", c.flags...).Succeeds().Prints("ran")
		}
	}
}

func TestLimitCapsKindsOfCredential(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	w.Env = append(w.Env, "API_KEY="+e2e.Key)
	w.Policy(e2e.Credential("api", "api.test", "") + "credential \"web\" {\nhosts = [\"docs.test\"]\ncookies {}\n}\n")
	w.Write("~/cookies.txt", "docs.test\tFALSE\t/\tTRUE\t0\tsession\tmade-up-session-cookie\n")
	w.AdminPolicy(e2e.LimitWith(`credentials = ["secret", "cookies"]`))
	w.Postern("login", "--from", w.Path("~/cookies.txt"), "web").Succeeds()

	for _, limit := range []string{noUserRules, `credentials = ["secret"]`} {
		w.AdminPolicy(e2e.LimitWith(limit))
		w.Inside("curl -sS https://docs.test/").Fails().Says("credential.web is inactive", e2e.LimitHelp)
		w.Postern("login", "--from", w.Path("~/cookies.txt"), "web").Fails()
	}
	w.WantNoPackets()
	w.Inside("curl -sS https://api.test/").Succeeds()
	w.WantKeySentTo("GET api.test/")

	w.AdminPolicy(e2e.LimitWith(`credentials = ["cookies"]`))
	w.Inside("curl -sS https://docs.test/").Succeeds().Says("credential.api is inactive")
	if got := w.LastHeader("Cookie"); got != "session=made-up-session-cookie" {
		w.Errorf("within the limit the origin got the cookie %q", got)
	}
}

func TestLimitCapsVaultsAddress(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	w.Env = append(w.Env, "VAULT_ADDR=https://me:made-up-password@out.test", "VAULT_TOKEN="+vaultRootToken)
	const (
		rule  = "credential \"api\" {\nhosts = [\"a.corp.test\"]\nsecret = " + vaultSource + "\n}\n"
		probe = "curl -sS https://a.corp.test/"
	)
	w.Policy(rule)
	for _, limit := range []string{corpHosts, `vault = ["https://vault.corp.test:8200"]`} {
		w.AdminPolicy(e2e.LimitWith(limit))
		w.Inside(probe).Fails().Says("credential.api is inactive", "the Vault at https://out.test:443").Omits("made-up-password")
	}
	w.Policy("")
	w.AdminPolicy(rule + e2e.LimitWith(noUserRules))
	w.Inside(probe).Exits(125).Says("credential.api needs Vault", e2e.LimitHelp).Omits("made-up-password")
	w.WantNoPackets()

	w.AdminPolicy(rule + e2e.LimitWith(noUserRules, `vault = ["https://OUT.test/"]`))
	w.Inside(probe).Says("Vault").Omits(e2e.LimitHelp)
	if got := w.LastHeader("X-Vault-Token"); got != vaultRootToken {
		w.Errorf("the listed Vault got the token %q", got)
	}
}

func TestLimitCapsResources(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	w.Policy(`resources { time = "9h" }`)
	w.AdminPolicy(e2e.LimitWith(`resources { time = "2h" }`))
	w.Inside("true").Succeeds().Says("the run is ended after 2h")
	w.Postern("check", "--effective").Succeeds().Says("ends a run after 2h", "/etc/postern/policy.hcl:2")
	w.AdminPolicy(e2e.LimitWith())
	w.Inside("true").Succeeds().Says("the run is ended after 9h")
}

func TestLimitKeepsTheAdminsCommands(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	const admins = "commands { allow = [\"make *\"] }\n"
	w.Policy(`commands { allow = ["terraform *"] }`)
	w.AdminPolicy(admins + e2e.LimitWith())
	w.Postern("explain", "--command", "terraform apply").Exits(1)
	w.Postern("explain", "--command", "make test").Succeeds()
	w.AdminPolicy(admins)
	w.Postern("explain", "--command", "terraform apply").Succeeds()
}

func TestLimitKeepsTheAdminsRootsAndLogs(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	w.Env = append(slices.DeleteFunc(w.Env, func(v string) bool { return strings.Contains(v, "testnet-ca") }), "API_KEY="+e2e.Key)
	w.Write("~/.config/postern/own.pem", string(w.Net.CA()))
	w.Policy("upstream { ca_files = [\"own.pem\"] }\ndns { forward = [\"TXT\"] }\naudit { max_age = \"1h\" }")

	w.AdminPolicy(e2e.Credential("api", "api.test", "") + e2e.LimitWith(noUserRules))
	w.Inside("curl -sS https://api.test/").Says("ca_files is ignored", "its certificate is not valid")
	w.WantKeySentTo()
	w.Postern("check", "--effective").Succeeds().Says("deletes logs after 90d").Omits("trusts the certificates", "forwards DNS")

	w.AdminPolicy(e2e.Credential("api", "api.test", "") + e2e.LimitWith())
	w.Inside("curl -sS https://api.test/").Succeeds()
	w.WantKeySentTo("GET api.test/")
	w.Postern("check", "--effective").Succeeds().Says("deletes logs after 1h", "trusts the certificates", "forwards DNS")
}

func TestFirstEventListsTheGrants(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	w.Env = append(w.Env, "API_KEY="+e2e.Key)
	w.Write("~/notes/a", "")
	w.Write("~/cache/a", "")
	w.Write("~/.config/postern/hosts.txt", "a.corp.test\nb.corp.test\n")
	w.Policy(e2e.Credential("api", "api.test", `paths = ["/`+e2e.Key+`/**"]`) + `
		credential "cmd" {
		hosts = ["docs.test"]
		secret = command("echo", "made-up-argument")
		}
		allow "list" { hosts_file = "hosts.txt" }
		deny "no" { hosts = ["evil.test"] }
		filesystem {
		read = ["~/notes"]
		write = ["~/cache"]
		reveal = [".env.test"]
		}
		environment {
		pass = ["CI_*"]
		set = { NOTE = "made-up-value" }
		}`)
	grants := func(admin string) string {
		w.AdminPolicy(admin)
		w.Inside("true", "--allow", "out.test", "--expose", "8123:3000").Succeeds()
		first, _, _ := strings.Cut(w.Postern("log", "--json").Succeeds().Stdout, "\n")
		_, list, _ := strings.Cut(first, `"grants":`)
		return list
	}
	e2e.Result{TB: w.TB, Stdout: grants("")}.Says(
		`"credential.api api.test`, `"credential.cmd docs.test"`, `"allow.list 2 from a list"`, `"allow.out.test out.test"`, `"workspace write"`,
		`"read `+w.Path("~/notes"), `"write `+w.Path("~/cache"), `"reveal .env.test"`, `"pass CI_*"`, `"set NOTE"`, `"expose 8123:3000"`,
	).Omits(e2e.Key, "made-up-argument", "made-up-value", "evil.test")
	e2e.Result{TB: w.TB, Stdout: grants(e2e.LimitWith(corpHosts, "write = []"))}.
		Says(`"allow.list 2 from a list; as far as the admin's limit allows"`, `"read `).Omits("out.test", "api.test", `"write `)
	e2e.Result{TB: w.TB, Stdout: grants(e2e.LimitWith(noUserRules, "expose = [8123]"))}.Says(`["workspace write","set NOTE","expose 8123:3000"]`)
}
