package policy_test

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/postern/postern/policy"
)

// own loads text as the user's policy, in place of running if that is not nil.
func own(t rapid.TB, text string, running *policy.Policy) *policy.Policy {
	t.Helper()
	const path = "/home/someone/policy.hcl"
	p, err := policy.Load(policy.Config{
		Files: []policy.File{{Layer: policy.User, Path: path}}, Contents: map[string]string{path: text},
		Home: "/home/someone", Workspace: "/home/someone/app", Running: running,
	})
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func TestNoModeLiftsTheAddressGuard(t *testing.T) {
	for _, mode := range []string{"ask", "monitor"} {
		p := own(t, fmt.Sprintf("mode = %q\nask \"all\" { hosts = [\"*:8080\"] }", mode), nil)
		for _, host := range []string{"169.254.169.254", "[fd00:ec2::254]", "127.0.0.1", "localhost", "10.0.0.1", "[::ffff:10.0.0.1]", "0.0.0.0"} {
			for _, form := range []string{"%s:80", "GET http://%s/", "%s:8080", "GET http://%s:8080/"} {
				if d := p.Explain(request(t, fmt.Sprintf(form, host))); d.Verdict != policy.Deny {
					t.Errorf("in %s mode, %s at %s gets %s", mode, form, host, d.Verdict)
				}
			}
		}
		if d := p.Explain(request(t, "203.0.113.9:80")); string(d.Verdict) != mode {
			t.Errorf("in %s mode, a public address gets %s", mode, d.Verdict)
		}
	}
}

func TestAStandingApprovalIsAsNarrowAsItsRule(t *testing.T) {
	p := own(t, `ask "all" { hosts = [".a.test"] }
ask "deletes" {
  hosts   = ["a.test"]
  methods = ["DELETE"]
}
allow "wide" { hosts = [".a.test"] }
allow "whole" {
  hosts    = ["a.test"]
  approves = ["ask.all"]
}
allow "part" {
  hosts    = ["x.a.test"]
  paths    = ["/ok"]
  approves = ["ask.all"]
}`, nil)
	for text, want := range map[string]policy.Verdict{
		"GET https://a.test/": policy.Allow, "DELETE https://a.test/": policy.Ask, "a.test:22": policy.Ask, "y.a.test": policy.Ask,
		"GET https://x.a.test/ok": policy.Allow, "GET https://x.a.test/else": policy.Ask,
	} {
		if d := p.Explain(request(t, text)); d.Verdict != want {
			t.Errorf("%s gets %s, want %s", text, d.Verdict, want)
		}
	}
}

func TestModeProperties(t *testing.T) {
	var requests []policy.Request
	for _, host := range []string{"a.test", "x.a.test", "y.x.a.test", "b.test"} {
		for _, form := range []string{"GET https://%s/v1/a", "POST https://%s/v1/a", "GET http://%s/", "GET https://%s:22/x"} {
			requests = append(requests, request(t, fmt.Sprintf(form, host)))
		}
	}
	rapid.Check(t, func(rt *rapid.T) {
		text := ""
		for n := range rapid.IntRange(1, 5).Draw(rt, "rules") {
			rule := drawRule(rt, n)
			if strings.HasPrefix(rule, "allow") && rapid.Bool().Draw(rt, "approves") {
				rule = strings.Replace(rule, "\n}", "\napproves = [\"ask.r0\", \"ask.r1\"]\n}", 1)
			}
			text += rule
		}
		mode := rapid.SampledFrom([]string{"enforce", "ask", "monitor"}).Draw(rt, "mode")
		enforced, p := own(rt, text, nil), own(rt, fmt.Sprintf("mode = %q\n%s", mode, text), nil)
		for _, q := range requests {
			before, d, c := enforced.DecideRequest(q), p.DecideRequest(q), p.DecideConnection(q.Target)
			switch {
			case before.Reason != policy.NoRule && d.Verdict != before.Verdict:
				rt.Fatalf("the mode overrode a rule for %+v", q)
			case before.Reason == policy.NoRule && mode != "enforce" && string(d.Verdict) != mode:
				rt.Fatalf("%+v matches no rule, and gets %s", q, d.Verdict)
			case d.Verdict != policy.Deny && (c.Verdict == policy.Deny || p.DecideName(q.Target.Host).Verdict == policy.Deny):
				rt.Fatalf("%+v gets %s, but is refused at an earlier stage", q, d.Verdict)
			case !c.Inspect && c.Verdict != d.Verdict:
				rt.Fatalf("%+v gets %s, but its tunnel gets %s", q, d.Verdict, c.Verdict)
			}
		}
	})
}

func TestAReloadKeepsWhatTheSandboxWasBuiltFrom(t *testing.T) {
	const timed = "allow \"timed\" {\nhosts = [\"a.test\"]\nexpires = \"8h\"\n}\n"
	running := own(t, timed+`approver { url = "https://hooks.test/" }`, nil)
	for text, want := range map[string][]string{
		"mode = \"ask\"\ndns { forward = [\"TXT\"] }":                      nil,
		"approver {\nurl = \"https://hooks.test/\"\ntimeout = \"1h\"\n}":   nil,
		`environment { pass = ["CI"] }`:                                    {"environment"},
		`filesystem { hide = [".env"] }`:                                   {"filesystem"},
		`dns { range = "100.100.0.0/16" }`:                                 {"dns range"},
		`upstream { proxy = "http://corp.test:3128" }`:                     {"upstream"},
		`approver { url = "https://other.test/" }`:                         {"approver, which is off until then"},
		"credential \"k\" {\nhosts = [\"b.test\"]\nsecret = env(\"K\")\n}": {"credential.k, which is off until then"},
	} {
		p := own(t, timed+text, running)
		if !slices.Equal(p.Settings().Postponed, want) {
			t.Errorf("%s postpones %q, want %q", text, p.Settings().Postponed, want)
		}
		if len(p.Rules()) != 1 || !p.Rules()[0].Expires().Equal(running.Rules()[0].Expires()) {
			t.Errorf("%s changed the rules, or when one expires", text)
		}
		if p.Settings().Environment.Pass != nil || p.Settings().Filesystem.Hide != nil || p.Upstream().Proxy != "" || p.DNS().Range != running.DNS().Range ||
			p.Settings().Approver.URL == "https://other.test/" {
			t.Errorf("%s was taken without a restart", text)
		}
	}
}

func TestEveryKindOfCredentialSurvivesAReload(t *testing.T) {
	for _, origin := range []string{
		`secret = command("pass", "show", "k")`,
		"oauth {\ngrant = \"client_credentials\"\ntoken_url = \"https://auth.test/t\"\nclient_id = \"c\"\nclient_secret = env(\"K\")\n}",
		"capture {\ntoken_url = \"https://a.test/token\"\n}",
	} {
		text := "credential \"k\" {\nhosts = [\"a.test\"]\n" + origin + "\n}"
		first := own(t, text, nil)
		gone := own(t, "", first)
		if d := gone.Explain(request(t, "GET https://a.test/")); d.Verdict != policy.Deny || gone.Credentials() != nil {
			t.Errorf("%s: once it is removed, its host gets %s", origin, d.Verdict)
		}
		back := gone
		for range 3 {
			back = own(t, "# moved down\n"+text, back)
		}
		if at := back.CredentialsAt(request(t, "a.test").Target); len(at) != 1 || !at[0].Is(first.Credentials()[0]) || back.Settings().Postponed != nil {
			t.Errorf("%s: it came back as %v, postponing %q", origin, at, back.Settings().Postponed)
		}
	}
}

func TestRetention(t *testing.T) {
	for text, want := range map[string]policy.Retention{
		"":                                      {MaxAge: 90 * 24 * time.Hour, MaxSize: 1 << 30},
		"max_age = \"7d\"\nmax_size = \"5 MB\"": {MaxAge: 7 * 24 * time.Hour, MaxSize: 5e6},
		"max_age = \"unlimited\"\nmax_size = \"2GiB\"": {MaxAge: math.MaxInt64, MaxSize: 2 << 30},
	} {
		if got := own(t, "audit {\n"+text+"\n}", nil).Settings().Retention; got.MaxAge != want.MaxAge || got.MaxSize != want.MaxSize {
			t.Errorf("%q gives %+v", text, got)
		}
	}
}
