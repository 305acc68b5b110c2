package policy_test

import (
	"strings"
	"testing"

	"github.com/postern/postern/policy"
)

const matchers = `
credential "chat" {
  hosts         = ["chat.test"]
  secret        = env("K")
  match_query   = { channel = ["C1", "C2"], all = [] }
  match_headers = { X-Team = 7 }
}
allow "open" { hosts = ["open.test"] }
deny "force" {
  hosts       = ["open.test"]
  match_query = { force = true }
}
ask "live" {
  hosts         = ["open.test"]
  match_headers = { "X-Stage" = "prod*" }
}
test "headers" {
  request = "GET https://chat.test/?channel=C2"
  headers = { x-team = "7" }
  expect  = "allow"
}
`

func TestRulesMatchParametersAndHeaders(t *testing.T) {
	p := mustLoad(t, matchers)
	if report := p.Check(); report.Tests != 1 || report.Failures != nil || report.Warnings != nil {
		t.Errorf("check gives %+v", report)
	}
	for _, c := range []struct{ url, header, want string }{
		{"chat.test/?channel=C1", "X-Team: 7", "allow"},
		{"chat.test/?channel=C3", "X-Team: 7", "deny no rule allows it: its parameter channel is not as credential.chat"},
		{"chat.test/?channel=C1&all=1", "X-Team: 7", "deny no rule allows it: its parameter all"},
		{"chat.test/?channel=C1", "X-Other: 7", "deny no rule allows it: its header X-Team"},
		{"chat.test/?channel=C1&channel=C3", "X-Team: 7", "more than once"},
		{"open.test/?force=false", "X-Stage: test", "allow"},
		{"open.test/?force=false&Force=TRUE", "X-Stage: test", "deny deny.force forbids it (it can't rule out the parameter force"},
		{"open.test/", "x_stage: Production", "ask"},
	} {
		q := request(t, "https://"+c.url)
		name, value, _ := strings.Cut(c.header, ": ")
		q.Header.Add(name, value)
		d := p.Explain(q)
		if got := string(d.Verdict) + " " + d.Message; !strings.Contains(got, c.want) || !d.Inspect || !d.ReadsFields || d.Needs.Credential != "" {
			t.Errorf("%s with %s: got %+v, want %s", c.url, c.header, d, c.want)
		}
		q.Header = nil
		if d := p.Explain(q); d.Verdict != policy.Deny {
			t.Errorf("%s with unknown fields gets %s", c.url, d.Verdict)
		}
	}
}

func TestAFormCanHideAParameter(t *testing.T) {
	p := mustLoad(t, matchers)
	for contentType, want := range map[string]policy.Verdict{
		"application/json": policy.Allow, "": policy.Deny, "Application/X-WWW-Form-URLEncoded": policy.Deny, "multipart/form-data; boundary=x": policy.Deny,
	} {
		for _, url := range []string{"POST https://chat.test/?channel=C1", "POST https://open.test/"} {
			q := request(t, url)
			q.HasBody, q.Header["X-Team"], q.Header["Content-Type"] = true, []string{"7"}, []string{contentType}
			if d := p.Explain(q); d.Verdict != want {
				t.Errorf("%s with %q gets %s", url, contentType, d.Verdict)
			}
		}
	}
}

func TestTheBodyOfAGetCanHideAParameter(t *testing.T) {
	q := request(t, "GET https://chat.test/?channel=C1")
	q.HasBody, q.Header["X-Team"], q.Header["Content-Type"] = true, []string{"7"}, []string{"application/json"}
	if d := mustLoad(t, matchers).Explain(q); d.Verdict != policy.Deny {
		t.Errorf("it gets %s", d.Verdict)
	}
}

func TestMatcherMistakes(t *testing.T) {
	for keys, want := range map[string]string{
		`match_query = "a=b"`:                         "takes an object",
		`match_query = {}`:                            "is empty",
		`match_query = { "a=b" = "c" }`:               "only the parameter's name",
		`match_query = { "*" = [] }`:                  "whole names",
		`match_query = { a = "" }`:                    "empty value",
		`match_query = { a = "!b" }`:                  "no exceptions",
		`match_query = { a = "b", a = "c" }`:          "twice",
		`match_headers = { authorization = "b" }`:     "holds keys",
		`match_headers = { Host = "b" }`:              "HTTP itself",
		"match_query = { a = 1 }\nprotocol = \"tcp\"": "not inspected",
	} {
		if _, err := loadUsing(t, "allow \"a\" {\nhosts = [\"a.test\"]\n"+keys+"\n}", nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", keys, err, want)
		}
	}
}
