package explain

import (
	"strings"
	"testing"

	"github.com/postern/postern/audit"
)

func TestSubjectIsSafeOnATerminal(t *testing.T) {
	for want, e := range map[string]audit.Event{
		"a request":                         {},
		"[2001:db8::1]:443":                 {Host: "2001:db8::1", Port: 443},
		`GET a.test:443/\x1b (WebSocket)`:   {Host: "a.test", Port: 443, Method: "GET", Path: "/\x1b", WebSocket: true},
		"POST a.test:443/ (git push, main)": {Host: "a.test", Port: 443, Method: "POST", Path: "/", Refs: []string{"main"}, Operations: []string{"git push"}},
		"ssh git@a.test:22":                 {Kind: audit.SSH, User: "git", Host: "a.test", Port: 22},
		"rm --dir=x 'a b'":                  {Kind: audit.Exec, Path: "/bin/rm", Args: []string{"rm", "--dir=x", "a b"}},
		"/bin/rm x":                         {Kind: audit.Exec, Path: "/bin/rm", Args: []string{"ls", "x"}},
		strings.Repeat("é", 200) + "…":      {Kind: audit.File, Path: strings.Repeat("é", 201)},
	} {
		if got := Subject(&e); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestFixNamesAChangeThatWorks(t *testing.T) {
	const allow = "to allow it, outside the sandbox: postern allow "
	const lend = "to use your login there, outside the sandbox: postern lend "
	for _, c := range []struct {
		event audit.Event
		want  string
	}{
		{audit.Event{Reason: audit.NoRule, Host: "a.test", Port: 443}, allow + "a.test"},
		{audit.Event{Reason: audit.NoRule, Host: "a.test", Port: 22}, allow + "a.test:22"},
		{
			audit.Event{Reason: audit.NoRule, Host: "a.test", Port: 443, Inspect: true, Method: "PUT", Path: "/x", Widens: "api"},
			allow + "a.test --method PUT --path /x --credential api",
		},
		{audit.Event{Reason: audit.NoRule, Host: "a.test", Port: 6443}, lend + "kubernetes; or, " + allow + "a.test:6443"},
		{audit.Event{Reason: audit.NoRule, Host: "a.test", Program: "psql"}, lend + "postgres; or, " + allow + "a.test"},
		{audit.Event{Reason: audit.NoRule, Host: "eu-aiplatform.googleapis.com"}, lend + "google; or, " + allow + "eu-aiplatform.googleapis.com"},
		// The sandbox chose these, and they must not become a wildcard or a flag.
		{audit.Event{Reason: audit.NoRule, Host: "a.test", Port: 443, Inspect: true, Method: "PUT", Path: "/**"}, ""},
		{audit.Event{Reason: audit.NoRule, Host: "--all", Port: 443}, ""},
		{audit.Event{Reason: audit.NoRule, Host: "7.113.0.203.in-addr.arpa"}, ""},
		{audit.Event{Reason: audit.NoRule, Host: "a.test", Client: "ci"}, `to allow it, add a rule for it to client "ci" in the gateway's policy`},
		{audit.Event{Reason: audit.NoRule, Rule: "credential.api", Source: "p.hcl:2"}, "to allow it with the secret, change credential.api at p.hcl:2"},
		{audit.Event{Reason: audit.ByRule, Rule: "deny.a", Source: "p.hcl:1"}, "to allow it, change deny.a at p.hcl:1"},
		{audit.Event{Reason: audit.ByRule, Rule: "deny.a", Source: "p.hcl:1", Layer: "admin"}, "to allow it, an admin must change deny.a at p.hcl:1"},
		{audit.Event{Reason: audit.ByRule, Rule: "deny.a", Source: "bundle:corp/p.hcl:1"}, `to allow it, ask whoever signs the bundle "corp"`},
		{audit.Event{Reason: audit.ByRule, Rule: "deny.a", Source: "approvals:1"}, "it was rejected for the rest of this run; to take that back, outside the sandbox: postern rules"},
		{audit.Event{Kind: audit.Exec, Reason: audit.NoRule, Path: "a.test"}, ""},
	} {
		c.event.Decision = audit.Deny
		if got := Fix(&c.event); got != c.want {
			t.Errorf("%s: got %q, want %q", Line(&c.event), got, c.want)
		}
	}
}

func TestAPanicIsLoggedWithoutItsValue(t *testing.T) {
	var logged audit.Event
	func() {
		defer RecoverPanic(func(e audit.Event) (uint64, error) { logged = e; panic("the log fails too") }, audit.Event{Host: "a.test"})
		panic("made-up-secret")
	}()
	if !logged.Blocked() || logged.Reason != audit.Panic || logged.Host != "a.test" ||
		!strings.Contains(logged.Message, "explain_test.go") || strings.Contains(logged.Message, "made-up-secret") {
		t.Errorf("got %+v", logged)
	}
}
