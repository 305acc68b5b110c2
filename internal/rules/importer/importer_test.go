package importer

import (
	"fmt"
	"strings"
	"testing"
)

func TestImport(t *testing.T) {
	for _, test := range []struct {
		name    string
		read    func(string, Options) (*Result, error)
		input   string
		want    string // the policy, with white space collapsed
		omitted int
	}{
		{
			"a hosts file", Hosts, "127.0.0.1 localhost\n0.0.0.0 Ads.example.com ads.example.com\n192.0.2.1 printer.example.com\n",
			`deny "x" { hosts = [ "ads.example.com", ] }`, 1,
		},
		{"a Squid list", Squid, "example.com # a comment\n*.example.org\n", `allow "x" { hosts = [ "example.com", ] }`, 1},
		{
			"a Squid allow that has a condition is left out", Squid,
			"acl a dstdomain a.example.com\nacl b dstdomain b.example.com\nacl day time 9:00-17:00\nhttp_access allow a\nhttp_access allow b day\n",
			`allow "a" { hosts = [ "a.example.com", ] }`, 2,
		},
		{
			"sandbox-runtime", SandboxRuntime, `{"network": {"allowedDomains": ["example.com"], "allowLocalBinding": true}}`,
			`allow "x" { hosts = [ "example.com", ] }`, 1,
		},
		{"Claude Code", SandboxRuntime, `{"permissions": {"deny": ["Bash(git push:*)", "Task"]}}`, `commands { deny = [ "git push *", ] }`, 1},
	} {
		r, err := test.read(test.input, Options{Name: "x"})
		if err != nil {
			t.Fatalf("%s: %v", test.name, err)
		}
		text, _ := r.Render("")
		if got := strings.Join(strings.Fields(text), " "); got != "version = 1 "+test.want || len(r.Omissions) != test.omitted {
			t.Errorf("%s: got %s, and left out %v", test.name, got, r.Omissions)
		}
	}
}

func TestAnOmissionQuotesNoPassword(t *testing.T) {
	r, err := Squid("cache_peer proxy.example.com parent 3128 0 login=me:hunter2\nacl a dstdomain me:hunter2@example.com\n", Options{})
	if err != nil {
		t.Fatal(err)
	}
	if got := fmt.Sprint(r.Omissions); strings.Contains(got, "hunter2") || !strings.Contains(got, "cache_peer") {
		t.Errorf("got %s", got)
	}
}
