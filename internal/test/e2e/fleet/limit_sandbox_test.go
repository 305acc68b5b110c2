//go:build linux

package e2e

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/postern/postern/audit"
)

const noUserRules = "user_rules = false"

func TestLimitCapsFiles(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	for _, name := range []string{"~/.bashrc", "~/notes/a", "~/cache/a", "~/tools/a"} {
		w.write(name, name+"\n")
	}
	w.must(os.Symlink("../.bashrc", w.path("~/cache/link")))
	w.policy("filesystem {\nread = [\"~/notes\"]\nwrite = [\"~/.bashrc\", \"~/cache\"]\n}")
	const (
		admins = "filesystem { read = [\"~/tools\"] }\n"
		probe  = "cat ~/notes/a ~/cache/a ~/tools/a; echo planted >>~/.bashrc; true"
	)
	w.adminPolicy(admins + limitWith(noUserRules))
	w.inside(probe).prints("~/tools/a").says(`policy.hcl:3: write "~/.bashrc" is ignored`, `read "~/notes" is ignored`, limitHelp)
	w.postern("check", "--effective").succeeds().says("reads: ~/tools").omits("writes:")

	w.adminPolicy(admins + limitWith(noUserRules, `read = ["~/notes"]`, `write = ["~/cache"]`))
	w.inside(probe + "; echo new >~/cache/b").prints("~/notes/a\n~/cache/a\n~/tools/a")
	w.outside("cat ~/cache/b").prints("new")

	w.policy(`filesystem { write = ["~/cache/link"] }`)
	w.inside("echo planted >>~/cache/link; true").says(`write "~/cache/link" is ignored`)
	w.outside("cat ~/.bashrc").prints("~/.bashrc")

	w.policy(`filesystem { write = ["~/.bashrc"] }`)
	w.adminPolicy(limitWith(corpHosts))
	w.inside("echo planted >>~/.bashrc").succeeds()
	w.outside("cat ~/.bashrc").says("planted")
}

func TestLimitCapsVariables(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	w.env = append(w.env, "CI_JOB=7", "PAYROLL=made-up")
	w.policy(`environment { pass = ["*", "CI_*"] }`)
	const probe = `echo "[$CI_JOB] [$PAYROLL]"`
	for limit, want := range map[string]string{noUserRules: "[] []", `pass = ["CI*"]`: "[7] []", corpHosts: "[7] [made-up]"} {
		w.adminPolicy(limitWith(limit))
		w.inside(probe).prints(want)
	}
}

func TestLimitCapsFlags(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	w.write("~/logs/keep", "")
	for _, c := range []struct {
		flags          []string
		admits, others string
	}{
		{[]string{"--expose", "8123:3000"}, `expose = [22, "8000-8999"]`, "expose = [3000]"},
		{[]string{"--expose", "8123", "--expose-to", "4711"}, "expose = [8123]\nexpose_to = [\"4711\"]", "expose = [8123]\nexpose_to = [\"4712\"]"},
		{[]string{"--log", w.path("~/logs/run.jsonl")}, `logs = ["~/logs"]`, `logs = ["~/log"]`},
		{[]string{"--posture", "landlock"}, `postures = ["landlock"]`, `postures = ["full"]`},
	} {
		for _, limit := range []string{noUserRules, c.others} {
			w.adminPolicy(limitWith(limit))
			w.inside("echo ran", c.flags...).exits(125).prints("").says("does not allow", limitHelp)
		}
		for _, limit := range []string{limitWith(noUserRules) + limitWith(c.admits), limitWith(corpHosts)} {
			w.adminPolicy(limit)
			w.inside("echo ran", c.flags...).succeeds().prints("ran")
		}
	}
}

func TestLimitCapsKindsOfCredential(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	w.env = append(w.env, "API_KEY="+key)
	w.policy(credential("api", "api.test", "") + "credential \"web\" {\nhosts = [\"docs.test\"]\ncookies {}\n}\n")
	w.write("~/cookies.txt", "docs.test\tFALSE\t/\tTRUE\t0\tsession\tmade-up-session-cookie\n")
	w.adminPolicy(limitWith(`credentials = ["secret", "cookies"]`))
	w.postern("login", "--from", w.path("~/cookies.txt"), "web").succeeds()

	for _, limit := range []string{noUserRules, `credentials = ["secret"]`} {
		w.adminPolicy(limitWith(limit))
		w.inside("curl -sS https://docs.test/").fails().says("credential.web is inactive", limitHelp)
		w.postern("login", "--from", w.path("~/cookies.txt"), "web").fails()
	}
	w.silent()
	w.inside("curl -sS https://api.test/").succeeds()
	w.wantKeyed("GET api.test/")

	w.adminPolicy(limitWith(`credentials = ["cookies"]`))
	w.inside("curl -sS https://docs.test/").succeeds().says("credential.api is inactive")
	if got := w.lastHeader("Cookie"); got != "session=made-up-session-cookie" {
		w.Errorf("within the limit the origin got the cookie %q", got)
	}
}

func TestLimitCapsVaultsAddress(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	w.env = append(w.env, "VAULT_ADDR=https://me:made-up-password@out.test", "VAULT_TOKEN="+vaultRootToken)
	const (
		rule  = "credential \"api\" {\nhosts = [\"a.corp.test\"]\nsecret = " + vaultSource + "\n}\n"
		probe = "curl -sS https://a.corp.test/"
	)
	w.policy(rule)
	for _, limit := range []string{corpHosts, `vault = ["https://vault.corp.test:8200"]`} {
		w.adminPolicy(limitWith(limit))
		w.inside(probe).fails().says("credential.api is inactive", "the Vault at https://out.test:443").omits("made-up-password")
	}
	w.policy("")
	w.adminPolicy(rule + limitWith(noUserRules))
	w.inside(probe).exits(125).says("credential.api needs Vault", limitHelp).omits("made-up-password")
	w.silent()

	w.adminPolicy(rule + limitWith(noUserRules, `vault = ["https://OUT.test/"]`))
	w.inside(probe).says("Vault").omits(limitHelp)
	if got := w.lastHeader("X-Vault-Token"); got != vaultRootToken {
		w.Errorf("the listed Vault got the token %q", got)
	}
}

func TestLimitCapsResources(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	w.policy(`resources { time = "9h" }`)
	w.adminPolicy(limitWith(`resources { time = "2h" }`))
	w.inside("true").succeeds().says("the run is ended after 2h")
	w.postern("check", "--effective").succeeds().says("ends a run after 2h", "/etc/postern/policy.hcl:2")
	w.adminPolicy(limitWith())
	w.inside("true").succeeds().says("the run is ended after 9h")
}

func TestLimitKeepsRecordingOn(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	w.policy("audit { arguments = false }")
	recorded := func(admin, word string) bool {
		w.adminPolicy(admin)
		w.inside("/bin/echo " + word + "; true").succeeds()
		return slices.ContainsFunc(w.events(), func(e audit.Event) bool { return e.Kind == audit.Exec && slices.Contains(e.Args, word) })
	}
	if !recorded(limitWith(`record = ["exec", "arguments"]`), "first") {
		w.Error("the user turned off what the limit records")
	}
	if !recorded("audit {\nrecord = [\"exec\"]\narguments = true\n}\n"+limitWith(noUserRules), "second") {
		w.Error("the user turned off what the admin records")
	}
	if recorded(limitWith(`record = ["exec"]`), "third") {
		w.Error("arguments were recorded though nobody asked for them")
	}

	withoutListener := w.command("python3", "-c", takeListener+"import subprocess; exit(subprocess.call(sys.argv[1:]))", binary(), "run", "echo", "ran")
	w.run(withoutListener).exits(125).prints("").says("can't record programs, which the admin's limit requires")
}

func TestLimitKeepsTheAdminsCommands(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	const admins = "commands { allow = [\"make *\"] }\n"
	w.policy(`commands { allow = ["terraform *"] }`)
	w.adminPolicy(admins + limitWith())
	w.postern("explain", "--command", "terraform apply").exits(1)
	w.postern("explain", "--command", "make test").succeeds()
	w.adminPolicy(admins)
	w.postern("explain", "--command", "terraform apply").succeeds()
}

func TestLimitKeepsTheAdminsRootsAndLogs(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	w.env = append(slices.DeleteFunc(w.env, func(v string) bool { return strings.Contains(v, "testnet-ca") }), "API_KEY="+key)
	w.write("~/.config/postern/own.pem", string(w.net.CA()))
	w.policy("upstream { ca_files = [\"own.pem\"] }\ndns { forward = [\"TXT\"] }\naudit { max_age = \"1h\" }")

	w.adminPolicy(credential("api", "api.test", "") + limitWith(noUserRules))
	w.inside("curl -sS https://api.test/").says("ca_files is ignored", "its certificate is not valid")
	w.wantKeyed()
	w.postern("check", "--effective").succeeds().says("deletes logs after 90d").omits("trusts the certificates", "forwards DNS")

	w.adminPolicy(credential("api", "api.test", "") + limitWith())
	w.inside("curl -sS https://api.test/").succeeds()
	w.wantKeyed("GET api.test/")
	w.postern("check", "--effective").succeeds().says("deletes logs after 1h", "trusts the certificates", "forwards DNS")
}

func TestFirstEventListsTheGrants(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	w.env = append(w.env, "API_KEY="+key)
	w.write("~/notes/a", "")
	w.write("~/cache/a", "")
	w.write("~/.config/postern/hosts.txt", "a.corp.test\nb.corp.test\n")
	w.policy(credential("api", "api.test", `paths = ["/`+key+`/**"]`) + `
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
		w.adminPolicy(admin)
		w.inside("true", "--allow", "out.test", "--expose", "8123:3000").succeeds()
		first, _, _ := strings.Cut(w.postern("log", "--json").succeeds().stdout, "\n")
		_, list, _ := strings.Cut(first, `"grants":`)
		return list
	}
	result{TB: w.TB, stdout: grants("")}.says(
		`"credential.api api.test`, `"credential.cmd docs.test"`, `"allow.list 2 from a list"`, `"allow.out.test out.test"`, `"workspace write"`,
		`"read `+w.path("~/notes"), `"write `+w.path("~/cache"), `"reveal .env.test"`, `"pass CI_*"`, `"set NOTE"`, `"expose 8123:3000"`,
	).omits(key, "made-up-argument", "made-up-value", "evil.test")
	result{TB: w.TB, stdout: grants(limitWith(corpHosts, "write = []"))}.
		says(`"allow.list 2 from a list; as far as the admin's limit allows"`, `"read `).omits("out.test", "api.test", `"write `)
	result{TB: w.TB, stdout: grants(limitWith(noUserRules, "expose = [8123]"))}.says(`["workspace write","set NOTE","expose 8123:3000"]`)
}
