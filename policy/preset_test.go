package policy_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/postern/postern/policy"
)

func optional(label, host, variable, source string) string {
	return fmt.Sprintf("credential %q {\nhosts = [%q]\nenv = %q\nsecret = env(%q)\noptional = true\n}\n", label, host, variable, source)
}

var presets = map[string]string{
	"a": `use = ["b"]
		allow "x" { hosts = ["a.test"] }
		filesystem { read = ["~/not-there"] }
		environment { set = { MINE = "preset", THEIRS = "preset" } }`,
	"b":   `use = ["a"]` + "\n" + optional("1", "api.test", "KEY", "KEY") + optional("2", "api.test", "KEY", "OLD_KEY"),
	"bad": "\nalow \"x\" {}",
}

func loadUsing(t *testing.T, text string, use []string, env ...string) (*policy.Policy, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "postern.hcl")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return policy.Load(policy.Config{
		Files: []policy.File{{Layer: policy.User, Path: path}}, Workspace: filepath.Dir(path), Home: t.TempDir(), Use: use, Environ: env,
		Preset: func(name string, _ []string) (string, error) {
			if text, ok := presets[name]; ok {
				return text, nil
			}
			return "", errors.New("unknown")
		},
	})
}

func TestPresets(t *testing.T) {
	p, err := loadUsing(t, "use = [\"a\"]\nallow \"x\" { hosts = [\"*.a.test\"] }\nenvironment { set = { MINE = \"file\" } }", []string{"a"})
	if err != nil {
		t.Fatal(err)
	}
	r := p.Explain(request(t, "a.test:443")).Rule
	if at := r.Position(); r.ID() != "allow.a/x" || at.String() != "preset:a:2" || at.Layer != policy.User {
		t.Errorf("got %s at %s in %s", r.ID(), at, at.Layer)
	}
	if got := fmt.Sprint(p.Settings().Presets, p.Settings().Environment.Set, p.Settings().Filesystem.Read); got != "[a b] map[MINE:file THEIRS:preset] []" {
		t.Errorf("got %s", got)
	}
	for want, use := range map[string]string{`--use: preset "c": unknown`: "c", "preset:bad:2: unknown block": "bad"} {
		if _, err := loadUsing(t, "", []string{use}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestOptionalCredentials(t *testing.T) {
	const own = "credential \"own\" {\nhosts = [%q]\n%s\nsecret = env(\"OWN\")\n}"
	for _, c := range []struct{ text, env, want string }{
		{"", "", ""},
		{"", "KEY= OLD_KEY=", ""},
		{"", "OLD_KEY=v", "b/2"},
		{"", "KEY=v OLD_KEY=v", "b/1"},
		{fmt.Sprintf(own, "api.test", `env = "KEY"`), "KEY=v", "own"},
		{fmt.Sprintf(own, "api.test", ""), "KEY=v", "own"},
		{fmt.Sprintf(own, "api.test", `env = "OTHER"`), "KEY=v", "b/1 own"},
		{fmt.Sprintf(own, "other.test", `env = "KEY"`), "KEY=v", "b/1 own"},
	} {
		p, err := loadUsing(t, c.text, []string{"b"}, strings.Fields(c.env)...)
		if err != nil {
			t.Fatal(err)
		}
		var names []string
		for _, credential := range p.Credentials() {
			names = append(names, credential.Name)
		}
		if got := strings.Join(names, " "); got != c.want {
			t.Errorf("%+v: got %q", c, got)
		}
		if secret := p.Settings().Environment.Secret; !slices.Contains(secret, "KEY") || !slices.Contains(secret, "OLD_KEY") {
			t.Errorf("%+v: only %q stay out", c, secret)
		}
	}
}

func TestAKeylessCredentialGuardsItsHostsUntilItsRuleGoes(t *testing.T) {
	const optional = "credential \"k\" {\nhosts = [\"api.test\"]\nsecret = env(\"KEY\")\noptional = true\n}"
	var running *policy.Policy
	for i, step := range []struct {
		text, env string
		keyless   int
	}{{optional, "", 1}, {optional, "", 1}, {"", "", 0}, {optional, "KEY=v", 1}} {
		p, err := policy.Load(policy.Config{Answers: step.text, Environ: []string{step.env}, Running: running})
		if err != nil {
			t.Fatal(err)
		}
		q := request(t, "https://api.test/")
		at := p.CredentialsAt(q.Target)
		if len(at) != step.keyless || at != nil && !at[0].Keyless || p.Credentials() != nil || p.Explain(q).Verdict != policy.Deny {
			t.Errorf("step %d has %v at the host, and gives %+v", i, at, p.Explain(q))
		}
		running = p
	}
}
