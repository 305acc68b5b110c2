package policy_test

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"testing"
	"time"

	"github.com/postern/postern/policy"
)

const (
	signerKey    = "RWR3y1d7TVXFDSXwcjIvuvCyiyjn/0wbZO86PbXVLou2nUcKZYkds1JQ"
	otherKey     = "RWRKj7F8qYETweD06hknRndJVPXRlf0OfCQ+/61iFw+ovfhgiizsUZcM"
	subscription = "bundle \"org\" {\n url = \"https://policy.example/org\"\n public_keys = [\"" + signerKey + "\"]\n grace = \"1h\"\n}\n"
)

// A subscriber is one file, and the copy of the bundle that it finds.
type subscriber struct {
	layer   policy.Layer
	text    string
	files   map[string]string // nil if there is no copy
	serial  uint64
	expires time.Time
	running *policy.Policy
}

func (s subscriber) load() (*policy.Policy, error) {
	return policy.Load(policy.Config{
		Files:    []policy.File{{Layer: cmp.Or(s.layer, policy.User), Path: "/own.hcl"}},
		Contents: map[string]string{"/own.hcl": cmp.Or(s.text, subscription)}, Home: "/home/someone", Running: s.running,
		Preset: func(name string, _ []string) (string, error) {
			return fmt.Sprintf(`allow "all" { hosts = ["%s.builtin.example"] }`, name), nil
		},
		Bundle: func(policy.Subscription) (*policy.Bundle, error) {
			if s.files == nil {
				return nil, errors.New("no copy")
			}
			return &policy.Bundle{Serial: cmp.Or(s.serial, 1), Expires: s.expires, Key: signerKey, Read: func(path string) ([]byte, error) {
				if text, ok := s.files[path]; ok {
					return []byte(text), nil
				}
				return nil, fs.ErrNotExist
			}}, nil
		},
	})
}

// decides loads the policy, and wants each host's verdict and rule to begin as given.
func (s subscriber) decides(t *testing.T, want map[string]string) *policy.Policy {
	t.Helper()
	p, err := s.load()
	if err != nil {
		t.Fatal(err)
	}
	for host, want := range want {
		d := p.Explain(request(t, "GET https://"+host+"/"))
		got := fmt.Sprint(d.Verdict, " ", d.Reason)
		if d.Rule != nil {
			got += fmt.Sprint(" ", d.Rule.ID(), " ", d.Rule.Position().Layer, " ", d.Rule.Position())
		}
		if !strings.HasPrefix(got, want) {
			t.Errorf("%s: got %q, want %q", host, got, want)
		}
	}
	return p
}

func TestABundleJoinsItsSubscribersLayer(t *testing.T) {
	s := subscriber{layer: policy.Admin, text: subscription + `mode = "enforce"
		use = ["org/extra", "wiki"]
		allow "docs" { hosts = ["own.example"] }`, files: map[string]string{
		"policy.hcl": `mode = "monitor"
			use = ["wiki", "pypi"]
			allow "docs" { hosts_file = "lists/docs.txt" }
			ask "deploys" { hosts = ["*.deploy.example"] }
			allow "staging" {
				hosts    = ["staging.deploy.example"]
				approves = ["ask.deploys"]
			}`,
		"lists/docs.txt":     "\ufeffdocs.example\r\n",
		"presets/wiki.hcl":   `allow "read" { hosts = ["wiki.example"] }`,
		"presets/extra.hcl":  `allow "list" { hosts_file = "../extra.txt" }`,
		"presets/unused.hcl": `allow "list" { hosts = ["unused.example"] }`,
		"extra.txt":          "extra.example",
	}}
	s.decides(t, map[string]string{
		"docs.example":           "allow rule allow.bundle:org/docs admin bundle:org/policy.hcl:3",
		"own.example":            "allow rule allow.docs admin /own.hcl:8",
		"wiki.example":           "allow rule allow.bundle:org/wiki/read admin bundle:org/presets/wiki.hcl:1",
		"wiki.builtin.example":   "allow rule allow.wiki/all",
		"pypi.builtin.example":   "allow rule allow.pypi/all admin",
		"extra.example":          "allow",
		"unused.example":         "deny no-rule",
		"prod.deploy.example":    "ask",
		"staging.deploy.example": "allow",
	})
}

func TestALapsedBundleKeepsOnlyItsRestrictions(t *testing.T) {
	s := subscriber{layer: policy.Admin, text: subscription + `use = ["both"]`, files: map[string]string{
		"policy.hcl": fmt.Sprintf(`mode = "monitor"
			use = ["wiki", "pypi", "both"]
			allow "docs" { hosts = ["docs.example"] }
			credential "api" {
				hosts  = ["api.example"]
				secret = env("KEY")
			}
			deny "bad" { hosts = ["bad.example"] }
			ask "deploys" { hosts = ["deploy.example"] }
			filesystem {
				read  = [%q, "/not/on/this/machine"]
				write = [%[1]q]
				hide  = [".env"]
				unprotect = [".envrc"]
			}
			environment { pass = ["CI"] }
			dns { forward = ["TXT"] }
			commands { allow = ["git status"] }
			limit { hosts = ["*.example"] }`, t.TempDir()),
		"presets/wiki.hcl": `allow "read" { hosts = ["wiki.example"] }`,
	}}
	for _, c := range []struct {
		ago                   time.Duration
		grant, other, warning string
		others                int
	}{
		{-time.Hour, "allow rule", "monitor", "", 5},
		{time.Minute, "allow rule", "monitor", "will lapse", 5},
		{2 * time.Hour, "deny expired", "deny no-rule", "have lapsed", 0},
	} {
		s.expires = time.Now().Add(-c.ago)
		p := s.decides(t, map[string]string{
			"docs.example": c.grant, "api.example": c.grant, "wiki.example": c.grant, "pypi.builtin.example": c.grant,
			"other.example": c.other, "both.builtin.example": "allow", "bad.example": "deny rule", "deploy.example": "ask", "other.test": "deny limit",
		})
		files, env := p.Settings().Filesystem, p.Settings().Environment
		if others := len(files.Read) + len(files.Write) + len(files.Unprotect) + len(env.Pass) + len(p.DNS().Forward); others != c.others || len(files.Hide) != 1 || len(env.Secret) != 1 {
			t.Errorf("%v ago: %+v, %+v, %+v", c.ago, files, env, p.DNS())
		}
		if got := p.DecideCommand("git status"); (got.Verdict == policy.Allow) != (c.others > 0) || p.DecideCommand("ls").Verdict == policy.Allow {
			t.Errorf("%v ago: %+v", c.ago, got)
		}
		if got := p.Settings().Subscriptions[0].Warning(); !strings.Contains(got, c.warning) || c.warning == "" && got != "" {
			t.Errorf("%v ago: the warning is %q", c.ago, got)
		}
		if got := p.Credentials()[0].Rule.Expires(); !got.Equal(s.expires.Add(time.Hour)) {
			t.Errorf("%v ago: a rule ends at %v", c.ago, got)
		}
	}
}

func TestARunNeverGoesBackToAnOlderBundle(t *testing.T) {
	rules := func(denied string) map[string]string {
		return map[string]string{"policy.hcl": `allow "all" { hosts = ["*.a.example"] }` + "\n" + `deny "one" { hosts = ["` + denied + `.a.example"] }`}
	}
	second := map[string]string{"one.a.example": "allow", "two.a.example": "deny rule"}
	running := subscriber{serial: 2, files: rules("two")}.decides(t, second)
	subscriber{running: running}.decides(t, second)
	subscriber{running: running, serial: 1, files: rules("one")}.decides(t, second)
	subscriber{running: running, serial: 3, files: rules("one")}.decides(t, map[string]string{"one.a.example": "deny rule", "two.a.example": "allow"})
	// Once its key is taken out, it grants nothing.
	subscriber{running: running, text: strings.Replace(subscription, signerKey, otherKey, 1)}.
		decides(t, map[string]string{"one.a.example": "deny expired", "two.a.example": "deny rule"})
}

func TestMistakesInAndAboutBundles(t *testing.T) {
	holding := func(text string) subscriber { return subscriber{files: map[string]string{"policy.hcl": text}} }
	block := func(old, bad string) subscriber { return subscriber{text: strings.Replace(subscription, old, bad, 1)} }
	for _, c := range []struct {
		subscriber
		want string
	}{
		{subscriber{}, "/own.hcl:1: no copy"},
		{subscriber{layer: policy.Project}, "only your own policy or the admin's"},
		{subscriber{text: subscription + subscription, files: holding("").files}, "is already at /own.hcl:1"},
		{subscriber{text: `deny "bundle:org/x" { hosts = ["a.example"] }`}, "kept for bundles"},
		{block("https:", "http:"), "https:// or file://"},
		{block("https:", "file:"), "its whole path"},
		{block("//", "//me:word@"), "never written in a policy"},
		{block(`"org"`, `"../org"`), "can't name a bundle"},
		{block(signerKey, "org.pub"), "last line of its .pub file"},
		{block(`"`+signerKey+`"`, ""), "needs both"},
		{block(`"1h"`, `"soon"`), "grace is a length of time"},
		{block(`grace = "1h"`, `refresh = "1ms"`), "at least a second"},
		{block(`grace = "1h"`, `min_serial = 1.5`), "whole number"},
		{holding(subscription), "bundle:org/policy.hcl:1: a bundle's signer"},
		{holding(`limit { hosts = ["a.example"] }`), "admin's ceiling"},
		{holding(`allow "a" { hosts_file = "/etc/hosts" }`), "can't read a list from the machine"},
		{holding(`allow "a" { hosts_file = "~/hosts" }`), "can't read a list from the machine"},
		{holding(`allow "a" { hosts_file = "../hosts" }`), "leads out of the bundle"},
		{holding(`allow "a" { hosts_file = "hosts" }`), "bundle:org/hosts: file does not exist"},
		{holding(`upstream { ca_files = ["/etc/ssl/cert.pem"] }`), "can't read a list from the machine"},
		{holding("credential \"a\" {\nhosts = [\"a.example\"]\nsecret = file(\"key\")\n}"), "not part of a bundle"},
		{holding(`approver { command = ["./approve"] }`), "not part of a bundle"},
		{holding(`filesystem { sockets = ["/run/a.sock"] }`), "can't grant sockets"},
		{holding("client \"ci\" {\n}"), "the gateway's own policy"},
		{holding(`use = ["org/none"]`), `bundle "org" has none by that name`},
	} {
		if _, err := c.load(); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want %q", err, c.want)
		}
	}
}
