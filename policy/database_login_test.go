package policy_test

import (
	"strings"
	"testing"

	"github.com/postern/postern/policy"
)

const reports = `credential "reports" {
	hosts  = ["db.test:5432", "localhost:5432"]
	secret = env("PASSWORD")
	postgres {
		user      = "reader"
		databases = ["shop"]
		url_env   = "DATABASE_URL"
	}
}
`

func TestADatabaseBlockIsChecked(t *testing.T) {
	const shown = `sends the secret env("PASSWORD") to db.test:5432, localhost:5432; postgres as reader; databases shop`
	if got := mustLoad(t, reports).Credentials()[0].String(); got != shown {
		t.Errorf("it is shown as %s", got)
	}
	wantSlipsCaught(t, reports, []slip{
		{`user `, `# `, "needs user"},
		{`secret `, `# `, "has no secret"},
		{`localhost:5432`, `localhost`, "needs its port"},
		{`db.test`, `*.db.test`, "must be one host"},
		{`["shop"]`, `[]`, "allows none"},
		{`["shop"]`, `["*"]`, "whole names"},
		{`postgres {`, `redis {`, "numbers its databases"},
		{`postgres {`, "mysql { user = \"a\" }\npostgres {", "already has a postgres block"},
		{`hosts`, "methods = [\"GET\"]\nhosts", "is for HTTP"},
		{`hosts`, "match_query = { a = \"b\" }\nhosts", "is for HTTP"},
		{`hosts`, "match_headers = { a = \"b\" }\nhosts", "is for HTTP"},
		{`hosts`, "inject_only = true\nhosts", "is for HTTP"},
	})
}

func TestADatabasesPortCarriesOnlyLogIns(t *testing.T) {
	for others, want := range map[string]policy.Verdict{
		``:                 policy.Allow,
		`mode = "monitor"`: policy.Allow,
		"allow \"a\" {\nhosts = [\"db.test:*\", \"127.0.0.1:5432\"]\nprotocol = \"tcp\"\n}": policy.Allow,
		"deny \"a\" {\nhosts = [\"*\"]\nmethods = [\"DELETE\"]\n}":                          policy.Allow,
		"deny \"a\" {\nhosts = [\"db.test\"]\nmode = \"monitor\"\n}":                        policy.Monitor,
		`ask "a" { hosts = ["db.test"] }`:                                                   policy.Ask,
		`deny "a" { hosts = ["db.test"] }`:                                                  policy.Deny,
	} {
		p := mustLoad(t, reports+others)
		d := p.Explain(request(t, "db.test:5432"))
		if d.Verdict != want || (d.Logins == nil) != (want == policy.Deny) || d.Inspect || d.RawTCP {
			t.Errorf("with %s: %+v", others, d)
		}
		if d := p.Explain(request(t, "127.0.0.1:5432")); d.Verdict != policy.Deny && d.Logins == nil {
			t.Errorf("with %s, another name for the loopback gets %+v", others, d)
		}
		if d := p.Explain(request(t, "GET https://db.test:5432/")); d.Verdict != policy.Deny || d.Credentials != nil {
			t.Errorf("with %s, a request gets %+v", others, d)
		}
		expired := mustLoad(t, strings.Replace(reports, "hosts", "expires = \"2020-01-01\"\nhosts", 1)+others)
		if d := expired.Explain(request(t, "db.test:5432")); d.Verdict != policy.Deny {
			t.Errorf("with %s, after expiry: %+v", others, d)
		}
	}
}

func TestLibpqIsToldOfTheCAOnlyIfNoOtherServerIsInReach(t *testing.T) {
	for text, want := range map[string]bool{
		``:      false,
		reports: true,
		reports + `allow "a" { hosts = ["db.test:5432", "docs.test"] }`: true,
		reports + `allow "a" { hosts = ["other.test:5432"] }`:           false,
		reports + `allow "a" { hosts = ["other.test:*"] }`:              false,
	} {
		if mustLoad(t, text).BrokersAllPostgres() != want {
			t.Errorf("want %v for %s", want, text)
		}
	}
}
