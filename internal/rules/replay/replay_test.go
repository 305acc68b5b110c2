package replay

import (
	"strings"
	"testing"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/logs/summary"
	"github.com/postern/postern/policy"
)

// replay takes events that lack their seq, which is their place from 1.
func replay(t *testing.T, hcl string, events ...audit.Event) string {
	t.Helper()
	const path = "/nowhere/p.hcl"
	pol, err := policy.Load(policy.Config{
		Files: []policy.File{{Layer: policy.Project, Path: path}}, Contents: map[string]string{path: hcl}, Workspace: "/nowhere",
	})
	if err != nil {
		t.Fatal(err)
	}
	r := New(pol)
	joiner := summary.Joiner{Each: r.Add}
	for i, e := range events {
		e.Seq = uint64(i + 1)
		joiner.Add(&e)
	}
	joiner.Flush()
	var out strings.Builder
	r.Print(&out, 1)
	return out.String()
}

func connect(host string, d audit.Decision, why audit.Reason, of uint64) audit.Event {
	return audit.Event{Kind: audit.Connect, Host: host, Port: 443, Decision: d, Reason: why, Of: of}
}

func request(method, host, path string) audit.Event {
	return audit.Event{Kind: audit.HTTP, Host: host, Port: 443, Method: method, Path: path, Decision: audit.Allow, Reason: audit.ByRule, Inspect: true}
}

func TestDifferencesAreGrouped(t *testing.T) {
	const hcl = `allow "new" { hosts = ["new.example", "deploy.example"] }
allow "idle" { hosts = ["idle.example"] }
ask "deploys" { hosts = ["deploy.example"] }
allow "api" {
  hosts   = ["api.example"]
  methods = ["GET"]
}`
	carrier := connect("api.example", audit.Allow, audit.ByRule, 0)
	carrier.Inspect = true
	got := replay(t, hcl,
		connect("new.example", audit.Deny, audit.NoRule, 0),
		connect("old.example", audit.Monitor, audit.NoRule, 0),
		connect("deploy.example", audit.Allow, audit.ByRule, 0),
		connect("api.example", audit.Allow, audit.ByRule, 0),
		carrier, request("GET", "api.example", "/a"), request("PUT", "api.example", "/a\x1b"), request("PUT", "api.example", "/b"),
	)
	const want = `replayed 7 decisions of 1 run: 5 would differ, and for 1 the log can't tell

newly blocked:
      2  PUT api.example:443/a\x1b and other paths, was allowed: no rule allows PUT here
      1  old.example:443, was monitored: no rule allows it

newly asked about:
      1  deploy.example:443, was allowed: ask.deploys (p.hcl:3)

can't tell:
      1  api.example:443, was allowed: it would be inspected, and the log has no methods or paths for it

newly allowed:
      1  new.example:443, was blocked: allow.new (p.hcl:1)

never used, unless within a connection whose requests the log lacks:
  allow.idle (p.hcl:2)
`
	if got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}

func TestWhatWasNotThePolicysIsNoDifference(t *testing.T) {
	const hcl = `mode = "ask"
allow "a" {
  hosts            = ["a.example"]
  follow_redirects = true
}
allow "b" { hosts = ["b.example"] }`
	with := func(e audit.Event, change func(*audit.Event)) audit.Event { change(&e); return e }
	events := []audit.Event{
		connect("b.example", audit.Allow, audit.ByRule, 0), connect("b.example", audit.Deny, audit.ServerName, 1),
		connect("q.example", audit.Ask, audit.NoRule, 0), connect("q.example", audit.Allow, audit.Approved, 3),
		connect("r.example", audit.Ask, audit.NoRule, 0), connect("r.example", audit.Deny, audit.Rejected, 5),
		connect("b.example", audit.Allow, audit.ByRule, 0),
		with(connect("b.example", audit.Deny, audit.SpecialAddress, 7), func(e *audit.Event) { e.Address = "10.0.0.1" }),
		with(connect("q.example", audit.Allow, audit.ByRule, 0), func(e *audit.Event) { e.Source = "approvals:1" }),
		with(request("GET", "a.example", "/"), func(e *audit.Event) { e.Decision, e.Reason = audit.Deny, audit.Rate }),
		with(request("GET", "a.example", "/"), func(e *audit.Event) { e.Decision, e.Reason = audit.Deny, audit.ForeignKey }),
		with(request("GET", "bucket.example", "/"), func(e *audit.Event) { e.Reason, e.Rule = audit.Redirect, "allow.a" }),
	}
	if got := replay(t, hcl, events...); got != "replayed 5 decisions of 1 run: 0 would differ\n" {
		t.Errorf("got\n%s", got)
	}
	// The control: under another policy the same events do differ.
	got := replay(t, "allow \"b\" {\nhosts = [\"b.example\"]\naddresses = [\"10.0.0.0/8\"]\n}", events...)
	for _, want := range []string{"2  q.example:443, was asked about", "GET bucket.example:443/, was allowed", "newly allowed:\n      1  b.example:443, was blocked"} {
		if !strings.Contains(got, want) {
			t.Errorf("%q is not in\n%s", want, got)
		}
	}
}

func TestAPrivateAddressNeedsItsRule(t *testing.T) {
	for address, want := range map[string]string{"10.0.0.1:443": "1 would differ", "10.0.0.1:8080": "0 would differ"} {
		got := replay(t, `allow "a" { hosts = ["a.example"] }`,
			connect("a.example", audit.Allow, audit.ByRule, 0), audit.Event{Kind: audit.Result, Of: 1, Address: address})
		if !strings.Contains(got, want) {
			t.Errorf("dialled at %s, want %s:\n%s", address, want, got)
		}
	}
}
