//go:build linux

package fleet

import (
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/test/e2e"
)

const (
	askDeploys = "ask \"deploys\" {\nhosts = [\"api.test\"]\nmethods = [\"POST\"]\n}\n"
	deploy     = "curl -sS --fail-with-body -d now https://api.test/deploy"
)

const allowAll = "allow \"all\" { hosts = [\"*\"] }\n"

const corpHosts = `hosts = [".corp.test"]`

func TestNoUserSettingGetsOverTheLimit(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		w.Env = append(w.Env, "API_KEY="+e2e.Key)
		w.Write("~/approve.sh", "echo once")
		w.Write("~/other.hcl", allowAll)
		const approver = "\napprover { command = [\"sh\", \"~/approve.sh\"] }"
		ways := []struct {
			policy string
			flags  []string
		}{
			{allowAll, nil},
			{e2e.Credential("api", "pypi.org", ""), nil},
			{`mode = "monitor"`, nil},
			{`ask "q" { hosts = ["*"] }` + approver, nil},
			{approver, []string{"--mode", "ask"}},
			{"", []string{"--allow", "pypi.org"}},
			{"", []string{"--use", "pypi"}},
			{"", []string{"--policy", w.Path("~/other.hcl"), "--trust"}},
		}
		const probe = "curl -sS https://pypi.org/simple/a/; " + e2e.NoProxy + "curl -sS https://pypi.org/simple/a/"
		w.AdminPolicy(e2e.LimitWith(corpHosts))
		for _, way := range ways {
			w.Policy(way.policy)
			w.Inside(probe, way.flags...).Fails().Says(e2e.LimitHelp).Omits("hello", "postern allow")
		}
		w.WantLogged(audit.Event{Kind: audit.DNS, Decision: audit.Deny, Reason: audit.Limit, Rule: "allow.all"})
		w.WantNoPackets()
		w.Policy(allowAll)
		w.Inside("curl -sS https://a.corp.test/").Prints("hello from a.corp.test")

		w.AdminPolicy("")
		for _, way := range ways {
			w.Policy(way.policy)
			w.Inside(probe, way.flags...).Prints("hello from pypi.org\nhello from pypi.org")
		}
	})
}

func TestLimitBindsRedirectsAndAddresses(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	w.Net.Mux.Handle("/away", http.RedirectHandler("https://out.test/", http.StatusFound))
	w.Net.Mux.Handle("/near", http.RedirectHandler("https://b.corp.test/", http.StatusFound))
	w.Net.Name("db.corp.test", "10.0.0.7")
	rule := "allow \"r\" {\nhosts = [\"a.corp.test\", \"db.corp.test\"]\nfollow_redirects = true\naddresses = [\"10.0.0.0/8\"]\n}\n"
	const probe = "curl -sSL https://a.corp.test/away; curl -sS https://db.corp.test/"
	w.Policy(rule)
	w.AdminPolicy(e2e.LimitWith(corpHosts))
	w.Inside(probe).Says("blocked out.test:443", "it resolves to 10.0.0.7", e2e.LimitHelp).Omits("hello")
	if slices.Contains(w.Net.Questions(), "out.test") || strings.Contains(strings.Join(w.Net.Packets(), " "), "10.0.0.7") {
		w.Errorf("the network saw %q and %q", w.Net.Questions(), w.Net.Packets())
	}
	w.AdminPolicy(e2e.LimitWith(`hosts = [".corp.test", "out.test"]`, `addresses = ["10.0.0.0/24"]`))
	w.Inside(probe).Prints("hello from out.test\nhello from db.corp.test")

	w.Policy("")
	w.AdminPolicy(rule + e2e.LimitWith("user_rules = false"))
	w.Inside("curl -sSL https://a.corp.test/near").Prints("hello from b.corp.test")
}

func TestLimitIsShownAndNotClaimedAway(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	w.AdminPolicy(e2e.LimitWith(corpHosts, `modes = ["ask"]`, `postures = ["full"]`))
	w.Postern("allow", "out.test").Exits(1).Says("no rule was added", e2e.LimitHelp).Omits("allowed")
	w.Postern("allow", "a.corp.test").Succeeds().Omits("warning")
	w.Postern("allow", "b.corp.test:*").Succeeds().Says("partly inactive")
	w.Write("postern.hcl", "mode = \"monitor\"\nallow \"out\" { hosts = [\"out.test\"] }")
	w.Postern("trust", "--yes").Succeeds().Says("allow.out is inactive", `the mode "monitor" is ignored`)
	w.Postern("check").Succeeds().Says("postern.hcl:2: allow.out is inactive", e2e.LimitHelp)
	w.Postern("check", "--effective").Succeeds().Says("allow.out: out.test (inactive", "limit: hosts .corp.test; modes ask", "mode: enforce")
	w.Postern("explain", "out.test").Exits(1).Says("allow.out at postern.hcl:2 is inactive", e2e.LimitHelp).Omits("postern allow")
	w.Postern("explain", "--json", "out.test").Says(`"reason":"limit"`)
	w.Inside("true").Succeeds().Says(`the mode "monitor" is ignored`)
	w.Inside("true", "--mode", "monitor").Exits(125).Says(`does not allow the mode "monitor"`, e2e.LimitHelp)
	w.Inside("postern request out.test --reason why").Fails().Says(e2e.LimitHelp)
	r := w.Postern("serve", "--socket", w.Path("~/door"))
	r.Check(r.Status > 0, "serve to stop").Says(`does not allow the posture "serve"`)
	w.AdminPolicy(e2e.LimitWith(`postures = ["serve"]`))
	w.Inside("echo ran").Exits(125).Says(`does not allow the posture "full"`).Prints("")

	w.Write("~/draft.hcl", e2e.LimitWith(corpHosts))
	w.Postern("check", w.Path("~/draft.hcl")).Exits(1).Says("check --admin")
	w.Postern("check", "--admin", w.Path("~/draft.hcl")).Succeeds()
}

func TestLimitHidesPathsAndSecretSources(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		w.Write("~/.ssh/id", "made-up-key")
		w.Must(os.Symlink(".ssh/id", w.Path("~/link")))
		w.Policy(`filesystem {
			read = ["~/.ssh/id", "~/link"]
			hide = ["~/.ssh", "!~/.ssh"]
			}
			credential "c" {
			hosts = ["api.test"]
			secret = command("sh", "-c", "touch ~/ran; echo made-up-secret")
			}`)
		const probe = "cat ~/.ssh/id ~/link; curl -sS https://api.test/"
		w.AdminPolicy(e2e.LimitWith(`hide = ["~/.ssh"]`, `secrets = ["env", "store"]`))
		w.Inside(probe).Says("credential.c is inactive", "command()").Omits("made-up-key", "hello")
		w.Outside("test -e ~/ran").Fails()
		w.WantNoPackets()
		w.AdminPolicy("")
		w.Inside(probe).Says("made-up-keymade-up-key", "hello")
		w.Outside("test -e ~/ran").Succeeds()
	})
}

func TestApprovalsUnderTheAdmin(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	w.AdminPolicy(askDeploys)
	r := w.StartShell()
	r.Begin(deploy)
	q := w.AwaitQuestion(1)
	w.Postern("approve", q.ID, "--always").Exits(1).Says("only once or for a run")
	w.Postern("approve", q.ID, "--run").Succeeds()
	r.End().Succeeds()
	r.Do(deploy).Succeeds()
	r.Wait()

	w.AdminPolicy("mode = \"ask\"\n" + e2e.LimitWith("user_rules = false"))
	r = w.StartShell()
	r.Begin(deploy)
	q = w.AwaitQuestion(1)
	for _, scope := range []string{"--run", "--always"} {
		w.Postern("approve", q.ID, scope).Exits(1).Says("lets nobody else add rules", e2e.LimitHelp)
	}
	w.Postern("approve", q.ID).Succeeds()
	r.End().Succeeds()
	r.Wait()
}

func TestAdminReachesARunningSandbox(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		w.ServeEndless()
		w.AdminFile("denied.txt", "none.test\n")
		const denies = "deny \"org\" { hosts_file = \"denied.txt\" }\n"
		w.AdminPolicy(denies)
		w.Policy(allowAll + "mode = \"monitor\"\ndeny \"same\" { hosts_file = \"/etc/postern/denied.txt\" }")
		r := w.StartShell()
		w.Policy("allow {")
		w.AwaitEvent(audit.Policy, audit.Kept, "policy.hcl")

		r.Download("https://out.test/endless")
		w.AdminPolicy(denies + e2e.LimitWith(corpHosts, `modes = []`))
		r.WantDownloadCut()
		r.Do("curl -sS https://out.test/").Fails()
		w.WantLogged(audit.Event{Host: "out.test", Decision: audit.Deny, Reason: audit.Limit})

		r.Download("https://a.corp.test/endless")
		w.AdminFile("denied.txt", "a.corp.test\n")
		r.WantDownloadCut()

		// Neither a mistake nor a file that others can write lifts anything.
		w.AdminPolicy("limit {")
		w.AwaitEvent(audit.Policy, audit.Kept, "/etc/postern/policy.hcl:")
		r.Do("curl -sS https://out.test/").Fails()
		w.Must(os.Chmod(w.AdminDir(), 0o777))
		w.AdminPolicy("")
		w.AwaitEvent(audit.Policy, audit.Kept, "others than root")
		r.Do("curl -sS https://out.test/").Fails()
		w.Must(os.Chmod(w.AdminDir(), 0o755))
		w.AdminPolicy("# nothing")
		r.Do(e2e.GetUntilAllowed("https://out.test/")).Prints("hello from out.test")
		r.Wait()
	})
}

func TestAMonitoredRuleIsOnlyLogged(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		w.Env = append(w.Env, "API_KEY="+e2e.Key)
		const rules = "deny \"try\" {\nhosts = [\"api.test\", \"open.test\", \"closed.test\"]\nmethods = [\"POST\"]\nmode = \"monitor\"\n}\n"
		w.AdminPolicy(rules + "test \"t\" {\nrequest = \"POST https://api.test/\"\nexpect = \"monitor\"\n}")
		w.Policy(e2e.Credential("api", "api.test", "") + `allow "open" { hosts = ["open.test"] }`)
		w.Inside("curl -sS -d x https://closed.test/").Fails()
		w.WantNoPackets()
		w.Inside(deploy).Prints("hello from api.test")
		w.WantKeySentTo("POST api.test/deploy")
		if e := w.WantLogged(audit.Event{Kind: audit.HTTP, Decision: audit.Monitor, Rule: "deny.try", Credential: "api"}); e.Source != "/etc/postern/policy.hcl:1" {
			w.Errorf("the event cites %q", e.Source)
		}
		w.Inside("curl -sSf https://open.test/ && curl -sSf -d x https://open.test/").Succeeds()
		w.WantLogged(audit.Event{Method: http.MethodGet, Decision: audit.Allow, Rule: "allow.open"})
		w.WantLogged(audit.Event{Method: http.MethodPost, Decision: audit.Monitor, Rule: "deny.try"})
		w.Postern("log", "--blocked").Says("deny.try")
		w.Postern("check").Succeeds().Says("1 test").Omits("no effect")
		w.Postern("explain", "POST", "https://api.test/").Succeeds().Says("monitor POST", "deny.try", `credential "api" is added`)

		w.AdminPolicy(strings.Replace(rules, "monitor", "enforce", 1))
		w.Inside(deploy).Fails().Says("deny.try forbids it")
	})
}

func TestTrustShowsAndChecksClients(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	const client = "client \"ci\" {\npeer { users = [\"1000\"] }\ncredential \"c\" {\nhosts = [\"api.test\"]\nsecret = env(\"UNSET\")\n}\n}\n"
	w.Write("postern.hcl", client)
	w.Postern("trust", "--yes").Succeeds().Says("client.ci: the local user 1000", `credential.ci/c: sends the secret env("UNSET") to api.test`)
	w.Postern("check").Succeeds().Says("gives no secret now")
	w.Write("postern.hcl", strings.Replace(client, "env", "command", 1))
	w.Postern("trust", "--yes").Exits(1).Says("only from env() and store()")
}
