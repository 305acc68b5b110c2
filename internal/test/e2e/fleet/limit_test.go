//go:build linux

package e2e

import (
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/postern/postern/audit"
)

const (
	limitHelp = "Ask at help.corp.test."
	allowAll  = "allow \"all\" { hosts = [\"*\"] }\n"
)

func limitWith(lines ...string) string {
	return "limit {\n" + strings.Join(lines, "\n") + "\nhelp = \"" + limitHelp + "\"\n}\n"
}

const corpHosts = `hosts = [".corp.test"]`

func TestNoUserSettingGetsOverTheLimit(t *testing.T) {
	eachUser(t, func(w *world) {
		w.env = append(w.env, "API_KEY="+key)
		w.write("~/approve.sh", "echo once")
		w.write("~/other.hcl", allowAll)
		const approver = "\napprover { command = [\"sh\", \"~/approve.sh\"] }"
		ways := []struct {
			policy string
			flags  []string
		}{
			{allowAll, nil},
			{credential("api", "pypi.org", ""), nil},
			{`mode = "monitor"`, nil},
			{`ask "q" { hosts = ["*"] }` + approver, nil},
			{approver, []string{"--mode", "ask"}},
			{"", []string{"--allow", "pypi.org"}},
			{"", []string{"--use", "pypi"}},
			{"", []string{"--policy", w.path("~/other.hcl"), "--trust"}},
		}
		const probe = "curl -sS https://pypi.org/simple/a/; " + noProxy + "curl -sS https://pypi.org/simple/a/"
		w.adminPolicy(limitWith(corpHosts))
		for _, way := range ways {
			w.policy(way.policy)
			w.inside(probe, way.flags...).fails().says(limitHelp).omits("hello", "postern allow")
		}
		w.logged(audit.Event{Kind: audit.DNS, Decision: audit.Deny, Reason: audit.Limit, Rule: "allow.all"})
		w.silent()
		w.policy(allowAll)
		w.inside("curl -sS https://a.corp.test/").prints("hello from a.corp.test")

		w.adminPolicy("")
		for _, way := range ways {
			w.policy(way.policy)
			w.inside(probe, way.flags...).prints("hello from pypi.org\nhello from pypi.org")
		}
	})
}

func TestLimitBindsRedirectsAndAddresses(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	w.net.Mux.Handle("/away", http.RedirectHandler("https://out.test/", http.StatusFound))
	w.net.Mux.Handle("/near", http.RedirectHandler("https://b.corp.test/", http.StatusFound))
	w.net.Name("db.corp.test", "10.0.0.7")
	rule := "allow \"r\" {\nhosts = [\"a.corp.test\", \"db.corp.test\"]\nfollow_redirects = true\naddresses = [\"10.0.0.0/8\"]\n}\n"
	const probe = "curl -sSL https://a.corp.test/away; curl -sS https://db.corp.test/"
	w.policy(rule)
	w.adminPolicy(limitWith(corpHosts))
	w.inside(probe).says("blocked out.test:443", "it resolves to 10.0.0.7", limitHelp).omits("hello")
	if slices.Contains(w.net.Questions(), "out.test") || strings.Contains(strings.Join(w.net.Packets(), " "), "10.0.0.7") {
		w.Errorf("the network saw %q and %q", w.net.Questions(), w.net.Packets())
	}
	w.adminPolicy(limitWith(`hosts = [".corp.test", "out.test"]`, `addresses = ["10.0.0.0/24"]`))
	w.inside(probe).prints("hello from out.test\nhello from db.corp.test")

	w.policy("")
	w.adminPolicy(rule + limitWith("user_rules = false"))
	w.inside("curl -sSL https://a.corp.test/near").prints("hello from b.corp.test")
}

func TestLimitIsShownAndNotClaimedAway(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	w.adminPolicy(limitWith(corpHosts, `modes = ["ask"]`, `postures = ["full"]`))
	w.postern("allow", "out.test").exits(1).says("no rule was added", limitHelp).omits("allowed")
	w.postern("allow", "a.corp.test").succeeds().omits("warning")
	w.postern("allow", "b.corp.test:*").succeeds().says("partly inactive")
	w.write("postern.hcl", "mode = \"monitor\"\nallow \"out\" { hosts = [\"out.test\"] }")
	w.postern("trust", "--yes").succeeds().says("allow.out is inactive", `the mode "monitor" is ignored`)
	w.postern("check").succeeds().says("postern.hcl:2: allow.out is inactive", limitHelp)
	w.postern("check", "--effective").succeeds().says("allow.out: out.test (inactive", "limit: hosts .corp.test; modes ask", "mode: enforce")
	w.postern("explain", "out.test").exits(1).says("allow.out at postern.hcl:2 is inactive", limitHelp).omits("postern allow")
	w.postern("explain", "--json", "out.test").says(`"reason":"limit"`)
	w.inside("true").succeeds().says(`the mode "monitor" is ignored`)
	w.inside("true", "--mode", "monitor").exits(125).says(`does not allow the mode "monitor"`, limitHelp)
	w.inside("postern request out.test --reason why").fails().says(limitHelp)
	r := w.postern("serve", "--socket", w.path("~/door"))
	r.check(r.status > 0, "serve to stop").says(`does not allow the posture "serve"`)
	w.adminPolicy(limitWith(`postures = ["serve"]`))
	w.inside("echo ran").exits(125).says(`does not allow the posture "full"`).prints("")

	w.write("~/draft.hcl", limitWith(corpHosts))
	w.postern("check", w.path("~/draft.hcl")).exits(1).says("check --admin")
	w.postern("check", "--admin", w.path("~/draft.hcl")).succeeds()
}

func TestLimitHidesPathsAndSecretSources(t *testing.T) {
	eachUser(t, func(w *world) {
		w.write("~/.ssh/id", "made-up-key")
		w.must(os.Symlink(".ssh/id", w.path("~/link")))
		w.policy(`filesystem {
			read = ["~/.ssh/id", "~/link"]
			hide = ["~/.ssh", "!~/.ssh"]
			}
			credential "c" {
			hosts = ["api.test"]
			secret = command("sh", "-c", "touch ~/ran; echo made-up-secret")
			}`)
		const probe = "cat ~/.ssh/id ~/link; curl -sS https://api.test/"
		w.adminPolicy(limitWith(`hide = ["~/.ssh"]`, `secrets = ["env", "store"]`))
		w.inside(probe).says("credential.c is inactive", "command()").omits("made-up-key", "hello")
		w.outside("test -e ~/ran").fails()
		w.silent()
		w.adminPolicy("")
		w.inside(probe).says("made-up-keymade-up-key", "hello")
		w.outside("test -e ~/ran").succeeds()
	})
}

func TestApprovalsUnderTheAdmin(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	w.adminPolicy(askDeploys)
	r := w.liveRun()
	r.begin(deploy)
	q := w.awaitQuestion(1)
	w.postern("approve", q.ID, "--always").exits(1).says("only once or for a run")
	w.postern("approve", q.ID, "--run").succeeds()
	r.end().succeeds()
	r.do(deploy).succeeds()
	r.wait()

	w.adminPolicy("mode = \"ask\"\n" + limitWith("user_rules = false"))
	r = w.liveRun()
	r.begin(deploy)
	q = w.awaitQuestion(1)
	for _, scope := range []string{"--run", "--always"} {
		w.postern("approve", q.ID, scope).exits(1).says("lets nobody else add rules", limitHelp)
	}
	w.postern("approve", q.ID).succeeds()
	r.end().succeeds()
	r.wait()
}

func TestAdminReachesARunningSandbox(t *testing.T) {
	eachUser(t, func(w *world) {
		w.serveEndless()
		w.adminFile("denied.txt", "none.test\n")
		const denies = "deny \"org\" { hosts_file = \"denied.txt\" }\n"
		w.adminPolicy(denies)
		w.policy(allowAll + "mode = \"monitor\"\ndeny \"same\" { hosts_file = \"/etc/postern/denied.txt\" }")
		r := w.liveRun()
		w.policy("allow {")
		w.awaitEvent(audit.Policy, audit.Kept, "policy.hcl")

		r.download("https://out.test/endless")
		w.adminPolicy(denies + limitWith(corpHosts, `modes = []`))
		r.wantDownloadCut()
		r.do("curl -sS https://out.test/").fails()
		w.logged(audit.Event{Host: "out.test", Decision: audit.Deny, Reason: audit.Limit})

		r.download("https://a.corp.test/endless")
		w.adminFile("denied.txt", "a.corp.test\n")
		r.wantDownloadCut()

		// Neither a mistake nor a file that others can write lifts anything.
		w.adminPolicy("limit {")
		w.awaitEvent(audit.Policy, audit.Kept, "/etc/postern/policy.hcl:")
		r.do("curl -sS https://out.test/").fails()
		w.must(os.Chmod(w.adminDir(), 0o777))
		w.adminPolicy("")
		w.awaitEvent(audit.Policy, audit.Kept, "others than root")
		r.do("curl -sS https://out.test/").fails()
		w.must(os.Chmod(w.adminDir(), 0o755))
		w.adminPolicy("# nothing")
		r.do(getUntilAllowed("https://out.test/")).prints("hello from out.test")
		r.wait()
	})
}

func TestAMonitoredRuleIsOnlyLogged(t *testing.T) {
	eachUser(t, func(w *world) {
		w.env = append(w.env, "API_KEY="+key)
		const rules = "deny \"try\" {\nhosts = [\"api.test\", \"open.test\", \"closed.test\"]\nmethods = [\"POST\"]\nmode = \"monitor\"\n}\n"
		w.adminPolicy(rules + "test \"t\" {\nrequest = \"POST https://api.test/\"\nexpect = \"monitor\"\n}")
		w.policy(credential("api", "api.test", "") + `allow "open" { hosts = ["open.test"] }`)
		w.inside("curl -sS -d x https://closed.test/").fails()
		w.silent()
		w.inside(deploy).prints("hello from api.test")
		w.wantKeyed("POST api.test/deploy")
		if e := w.logged(audit.Event{Kind: audit.HTTP, Decision: audit.Monitor, Rule: "deny.try", Credential: "api"}); e.Source != "/etc/postern/policy.hcl:1" {
			w.Errorf("the event cites %q", e.Source)
		}
		w.inside("curl -sSf https://open.test/ && curl -sSf -d x https://open.test/").succeeds()
		w.logged(audit.Event{Method: http.MethodGet, Decision: audit.Allow, Rule: "allow.open"})
		w.logged(audit.Event{Method: http.MethodPost, Decision: audit.Monitor, Rule: "deny.try"})
		w.postern("log", "--blocked").says("deny.try")
		w.postern("check").succeeds().says("1 test").omits("no effect")
		w.postern("explain", "POST", "https://api.test/").succeeds().says("monitor POST", "deny.try", `credential "api" is added`)

		w.adminPolicy(strings.Replace(rules, "monitor", "enforce", 1))
		w.inside(deploy).fails().says("deny.try forbids it")
	})
}

func TestTrustShowsAndChecksClients(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	const client = "client \"ci\" {\npeer { users = [\"1000\"] }\ncredential \"c\" {\nhosts = [\"api.test\"]\nsecret = env(\"UNSET\")\n}\n}\n"
	w.write("postern.hcl", client)
	w.postern("trust", "--yes").succeeds().says("client.ci: the local user 1000", `credential.ci/c: sends the secret env("UNSET") to api.test`)
	w.postern("check").succeeds().says("gives no secret now")
	w.write("postern.hcl", strings.Replace(client, "env", "command", 1))
	w.postern("trust", "--yes").exits(1).says("only from env() and store()")
}
