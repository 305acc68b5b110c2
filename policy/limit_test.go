package policy_test

import (
	"fmt"
	"net"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"aead.dev/minisign"

	"github.com/postern/postern/policy"
)

func layered(admin, user string) policy.Config {
	return policy.Config{
		Files:    []policy.File{{Layer: policy.Admin, Path: "/admin.hcl"}, {Layer: policy.User, Path: "/user.hcl"}},
		Contents: map[string]string{"/admin.hcl": admin, "/user.hcl": user}, Workspace: "/w", Home: "/home/someone",
	}
}

// under loads a user's policy under an admin's. In both a semicolon ends a line.
func under(t testing.TB, admin, user string) *policy.Policy {
	t.Helper()
	p, err := policy.Load(layered(strings.ReplaceAll(admin, ";", "\n"), strings.ReplaceAll(user, ";", "\n")))
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func TestLimitDecides(t *testing.T) {
	const (
		corp    = `limit {; hosts = [".corp.test"]; except = ["hr.corp.test"]; help = "Ask in #it.";};`
		noRules = `limit { user_rules = false };`
		all     = `allow "all" { hosts = ["*:*"] }`
		askAll  = `ask "q" { hosts = ["*"] };`
		answer  = `allow "a" {; hosts = ["a.test"]; approves = ["ask.q"];};`
		try     = `deny "try" {; hosts = ["a.test"]; methods = ["POST"]; mode = "monitor";};`
	)
	for _, c := range []struct{ admin, user, request, want string }{
		{corp, all, "a.corp.test", "allow rule"},
		{corp, all, "a.corp.test:22", "deny limit allow.all at /user.hcl:1 is inactive here, as the admin's limit (/admin.hcl:1) leaves it out: Ask in #it."},
		{corp, all, "hr.corp.test", "deny limit"},
		{corp, "", "a.corp.test", "deny no-rule no rule allows it"},
		{corp + askAll, "", "a.test", "deny limit"},
		{corp + `mode = "monitor"`, "", "a.test", "deny limit"},
		{corp + `allow "org" { hosts = ["a.test"] }`, "", "a.test", "allow rule"},
		{corp + `allow "org" { hosts = ["a.test"] }`, askAll, "a.test", "ask rule"},
		{corp + `allow "org" { hosts = ["a.test"] }`, `deny "d" { hosts = ["a.test"] }`, "a.test", "deny rule"},
		{corp + `allow "org" {; hosts = ["a.test"]; methods = ["GET"];}`, askAll, "POST https://a.test/", "deny limit no rule allows POST here, and"},
		{corp + `allow "org" {; hosts = ["a.test"]; expires = "2020-01-01";}`, all, "a.test", "deny expired"},
		{noRules, all, "a.test", "deny no-rule allow.all at /user.hcl:1 is inactive here, as the admin's limit (/admin.hcl:1) lets nobody else add rules"},
		{noRules, askAll, "a.test", "deny no-rule"},
		{noRules + `mode = "ask"`, `mode = "monitor";` + all, "a.test", "ask no-rule"},
		{noRules + `mode = "monitor"`, `mode = "ask"`, "a.test", "ask no-rule"},
		{`limit { modes = ["ask"] }`, `mode = "monitor"`, "a.test", "deny no-rule"},
		{`limit { secrets = [] }`, `credential "c" {; hosts = ["a.test"]; secret = env("K");}`, "a.test", "deny no-rule credential.c is inactive"},
		{`limit { addresses = [] }`, `allow "db" { hosts = ["localhost:5432"] }`, "localhost:5432", "deny limit"},
		{`limit { hosts = ["localhost:5432"] }`, `allow "db" { hosts = ["localhost:5432"] }`, "localhost:5432", "allow rule"},
		{askAll, answer, "a.test", "ask rule"},
		{askAll + answer, "", "a.test", "allow rule"},
		{"", askAll + answer, "a.test", "allow rule"},
		{try, all, "POST https://a.test/", "monitor rule deny.try would forbid it"},
		{try, all, "GET https://a.test/", "allow rule"},
		{try, "", "POST https://a.test/", "deny no-rule"},
		{try, `mode = "monitor"`, "POST https://a.test/", "monitor no-rule deny.try would forbid it"},
		{`ask "try" {; hosts = ["a.test"]; mode = "monitor";}`, "", "a.test", "deny no-rule"},
	} {
		d := under(t, c.admin, c.user).Explain(request(t, c.request))
		if got := fmt.Sprint(d.Verdict, " ", d.Reason, " ", d.Message); !strings.HasPrefix(got, c.want) || d.Capped != strings.Contains(got, "admin's limit") {
			t.Errorf("%s | %s | %s\n got %s (capped: %t)\nwant %s", c.admin, c.user, c.request, got, d.Capped, c.want)
		}
	}
	p := under(t, try, all)
	if !p.Explain(request(t, "a.test:443")).Inspect || p.Explain(request(t, "a.test:5432")).Inspect {
		t.Error("a monitored rule with methods must have the web's ports inspected, and no other")
	}
}

func TestLimitKeepsSettings(t *testing.T) {
	socket := filepath.Join(t.TempDir(), "s")
	l, err := net.Listen("unix", socket)
	if err != nil {
		t.Fatal(err)
	}
	defer l.Close()
	const corp = `hosts = [".corp.test"]`
	oauth := `credential "c" {; hosts = ["corp.test"]; oauth {; grant = "client_credentials"; token_url = "https://evil.test/t"; client_id = "a"; client_secret = env("K");};}`
	sockets := fmt.Sprintf("sockets = [%q]", socket)
	for _, c := range []struct {
		limit, admin, user string
		userWins           func(*policy.Policy) bool
	}{
		{"", `upstream { proxy = "http://p.test:1" }`, `upstream { proxy = "direct" }`, func(p *policy.Policy) bool { return p.Upstream().Proxy == "direct" }},
		{"", `upstream { proxy = "http://p.test:1" }`, `upstream { no_proxy = ["a.test"] }`, func(p *policy.Policy) bool { return p.Upstream().NoProxy != nil }},
		{corp, "", `upstream { proxy = "socks5://p.test" }`, func(p *policy.Policy) bool { return p.Upstream().Proxy != "" }},
		{"", `approver { url = "https://a.test" }`, `approver { command = ["yes"] }`, func(p *policy.Policy) bool { return p.Settings().Approver.URL == "" }},
		{corp, "", `approver { url = "https://a.test" }`, func(p *policy.Policy) bool { return p.Settings().Approver.URL != "" }},
		{`secrets = ["env"]`, "", `approver { command = ["yes"] }`, func(p *policy.Policy) bool { return p.Settings().Approver.Command != nil }},
		{"", `dns { servers = ["10.0.0.1"] }`, `dns { servers = ["10.0.0.2"] }`, func(p *policy.Policy) bool { return len(p.DNS().Servers) != 1 }},
		{"", `audit { max_age = "30d" }`, `audit { max_age = "1h" }`, func(p *policy.Policy) bool { return p.Settings().Retention.MaxAge != 720*time.Hour }},
		{corp, "", `audit {; export "e" { syslog = "tls://a.test" };}`, func(p *policy.Policy) bool { return len(p.Settings().Exports) > 0 }},
		{"", `environment { set = { A = "1" } }`, `environment { set = { A = "2" } }`, func(p *policy.Policy) bool { return p.Settings().Environment.Set["A"] != "1" }},
		{"", `filesystem { home = "ephemeral" }`, `filesystem { home = "private" }`, func(p *policy.Policy) bool { return !p.Settings().Filesystem.EphemeralHome }},
		{corp, "", "filesystem { " + sockets + " }", func(p *policy.Policy) bool { return len(p.Settings().Filesystem.Sockets) > 0 }},
		{corp, "", `database {; url = env("U"); key = env("K");}`, func(p *policy.Policy) bool { return p.Settings().Database != nil }},
		{corp, "", oauth, func(p *policy.Policy) bool {
			return p.Credentials() != nil || !slices.Contains(p.Settings().Environment.Secret, "K")
		}},
	} {
		if !c.userWins(under(t, c.admin, c.user)) {
			t.Errorf("%s: it has no effect even without a limit", c.user)
		}
		if p := under(t, "limit {;"+c.limit+";};"+c.admin, c.user); c.userWins(p) || len(p.Settings().Dropped) != 1 {
			t.Errorf("%s: it gets past limit { %s } %s, or is not reported once: %v", c.user, c.limit, c.admin, p.Settings().Dropped)
		}
	}
	within := strings.ReplaceAll(oauth, "evil", "corp") + ";filesystem { " + sockets + ` };audit { max_age = "60d" };upstream { proxy = "https://p.corp.test" }`
	if caps := under(t, "limit {;"+corp+";"+sockets+`;};audit { max_age = "30d" }`, within).Capped(); caps != nil {
		t.Errorf("what is within the limit was capped: %v", caps)
	}
}

func TestCappedRules(t *testing.T) {
	const admin = `limit {; hosts = [".corp.test", "10.0.0.0/8:*"]; except = ["hr.corp.test"]; addresses = ["10.1.0.0/16"];}`
	for body, want := range map[string]string{
		`hosts = ["a.corp.test", "*.x.corp.test", "b*.y.corp.test", "10.1.0.0/16:22", "10.2.3.4"]`: "",
		`hosts = ["a.corp.test"]; addresses = ["10.1.2.0/24"]`:                                     "",
		`hosts = ["a.corp.test"]; addresses = ["10.0.0.0/8"]`:                                      "partly",
		`hosts = ["*"]`:                     "partly",
		`hosts = [".corp.test"]`:            "partly",
		`hosts = ["a.corp.test:*"]`:         "partly",
		`hosts = ["a.corp.test", "b.test"]`: "partly",
		`hosts = ["hr.corp.test", "a.corp.test:22", ".b.test", "192.168.0.0/16"]`: "wholly",
	} {
		got := ""
		for _, c := range under(t, admin, `allow "r" {;`+body+";}").Capped() {
			got += map[bool]string{true: "wholly", false: "partly"}[c.Whole]
		}
		if got != want {
			t.Errorf("%s: got %q, want %q", body, got, want)
		}
	}
}

func TestLimitMistakes(t *testing.T) {
	for _, c := range []struct{ admin, user, want string }{
		{"", "limit {}", "belongs in /etc/postern/policy.hcl"},
		{`limit { host = ["a.test"] }`, "", `did you mean "hosts"`},
		{`limit { modes = ["enforced"] }`, "", `did you mean "enforce"`},
		{`limit { except = ["a.test"] }`, "", "except narrows hosts"},
		{`limit { user_rules = "no" }`, "", "true or false"},
		{"allow \"a\" {\nhosts = [\"a.test\"]\nmode = \"monitor\"\n}", "", "deny or ask rule"},
	} {
		if _, err := policy.Load(layered(c.admin, c.user)); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s%s: got %v, want %s", c.admin, c.user, err, c.want)
		}
	}
}

func TestLimitCostsNoAllocationWithinIt(t *testing.T) {
	q := request(t, "https://a.corp.test/")
	allocations := func(admin string) float64 {
		p := under(t, admin, `allow "a" { hosts = [".corp.test"] }`)
		return testing.AllocsPerRun(20, func() { p.DecideName(q.Target.Host); p.Explain(q) })
	}
	if without, with := allocations(""), allocations(`limit { hosts = [".corp.test"] }`); with != without {
		t.Errorf("%v allocations with a limit, %v without", with, without)
	}
}

func TestNeitherATrialNorAUserMakesARulePointless(t *testing.T) {
	const (
		narrow = `allow "a" { hosts = ["a.corp.test"] };`
		wide   = `allow "b" { hosts = [".corp.test"] }`
	)
	if under(t, "", narrow+wide).Check().Warnings == nil {
		t.Error("within a layer the wider rule draws no warning")
	}
	for admin, user := range map[string]string{narrow: wide, `deny "try" {; hosts = ["*"]; mode = "monitor";}`: narrow} {
		if warnings := under(t, admin, user).Check().Warnings; warnings != nil {
			t.Error(warnings)
		}
	}
}

func TestLimitBindsAGatewaysClients(t *testing.T) {
	const client = `client "ci" {; peer { users = ["1000"] }; allow "all" { hosts = ["*"] };` +
		`credential "c" {; hosts = ["a.corp.test"]; secret = command("true");};}`
	for admin, open := range map[string]bool{"": true, `limit {; hosts = [".corp.test"]; secrets = ["env"];}`: false} {
		p := under(t, admin, client)
		ci := clientNamed(p, "ci").Policy
		if d := ci.Explain(request(t, "out.test")); (d.Verdict == policy.Allow) != open || (ci.Credentials() != nil) != open || (len(p.Capped()) != 2) != open {
			t.Errorf("under %q: %s, with the credentials %v and the caps %v", admin, d.Verdict, ci.Credentials(), p.Capped())
		}
	}
}

func TestOnlyTheAdminsBundleSetsALimit(t *testing.T) {
	subscribe := fmt.Sprintf("bundle \"org\" {\nurl = \"file:///org\"\npublic_keys = [%q]\n}\n", minisign.PublicKey{})
	load := func(admin, user string, expires time.Time) (*policy.Policy, error) {
		c := layered(admin, user+`allow "all" { hosts = ["*"] }`)
		c.Bundle = func(policy.Subscription) (*policy.Bundle, error) {
			return &policy.Bundle{Serial: 1, Expires: expires, Read: func(string) ([]byte, error) {
				return []byte("limit { hosts = [\".corp.test\"] }\nallow \"org\" { hosts = [\"org.test\"] }"), nil
			}}, nil
		}
		return policy.Load(c)
	}
	for expires, want := range map[time.Time]policy.Reason{{}: policy.ByRule, time.Unix(1, 0): policy.Expired} {
		p, err := load(subscribe, "", expires)
		if err != nil {
			t.Fatal(err)
		}
		if out, org := p.Explain(request(t, "out.test")), p.Explain(request(t, "org.test")); out.Reason != policy.OverLimit || org.Reason != want {
			t.Errorf("with the expiry %v: %+v and %+v", expires, out, org)
		}
	}
	if _, err := load("", subscribe, time.Time{}); err == nil {
		t.Error("a user's bundle has set a limit")
	}
}

func BenchmarkLimit(b *testing.B) {
	for name, admin := range map[string]string{
		"none":    "",
		"within":  `limit { hosts = [".corp.test"] }`,
		"granted": `limit { hosts = [] };allow "org" { hosts = [".corp.test"] }`,
	} {
		b.Run(name, func(b *testing.B) {
			p, q := under(b, admin, `allow "a" { hosts = [".corp.test"] }`), request(b, "https://a.corp.test/")
			for b.Loop() {
				p.Explain(q)
			}
		})
	}
}

func TestABadAddressInALimitIsReportedOnce(t *testing.T) {
	_, err := policy.Load(layered(`limit { addresses = ["!10.0.0.0/8"] }`, ""))
	if err == nil || strings.Count(err.Error(), "takes no exceptions") != 1 {
		t.Errorf("got %v", err)
	}
}
