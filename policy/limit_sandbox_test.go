package policy_test

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/postern/postern/policy"
)

// A cappedKey is a key of limit: the entries that it may list, and the things
// that each admits, written out with no help from the matcher.
type cappedKey struct {
	name   string
	admits map[string][]string
	// openByDefault is what users keep under user_rules = false if no block has the key.
	openByDefault []string
	// granted returns the things that a policy gives.
	granted func(p *policy.Policy, home string) []string
}

func below(home string, paths []string) (names []string) {
	for _, path := range paths {
		names = append(names, strings.TrimPrefix(filepath.ToSlash(path), filepath.ToSlash(home)+"/"))
	}
	return names
}

func passing[T any](candidates []T, check func(T) error) (names []string) {
	for _, c := range candidates {
		if check(c) == nil {
			names = append(names, fmt.Sprint(c))
		}
	}
	return names
}

var (
	// The link a/link leads to ab.
	pathEntries = map[string][]string{`"~/a"`: {"a", "a/b"}, `"~/a/b"`: {"a/b"}, `"~/ab"`: {"ab", "a/link"}}
	cappedKeys  = []cappedKey{
		{"write", pathEntries, nil, func(p *policy.Policy, home string) []string { return below(home, p.Settings().Filesystem.Write) }},
		{"read", pathEntries, nil, func(p *policy.Policy, home string) []string {
			return below(home, slices.Concat(p.Settings().Filesystem.Read, p.Settings().Filesystem.Write))
		}},
		{"logs", pathEntries, nil, func(p *policy.Policy, home string) []string {
			return passing([]string{"a/b", "ab", "a/link"}, func(dir string) error { return p.CheckRun(policy.RunOptions{Log: filepath.Join(home, dir, "log")}) })
		}},
		{
			"pass",
			map[string][]string{`"CI_*"`: {"CI_*", "CI_JOB"}, `"CI_JOB"`: {"CI_JOB"}, `"*_JOB"`: {"CI_JOB"}},
			nil, func(p *policy.Policy, _ string) []string { return p.Settings().Environment.Pass },
		},
		{
			"expose",
			map[string][]string{"80": {"80"}, `"81-443"`: {"81", "443"}},
			nil, func(p *policy.Policy, _ string) []string {
				return passing([]uint16{80, 81, 443, 444}, func(port uint16) error { return p.CheckRun(policy.RunOptions{Expose: port}) })
			},
		},
		{
			"expose_to",
			map[string][]string{`"ada"`: {"ada"}, `"all"`: {"ada", "bob", "all"}},
			nil, func(p *policy.Policy, _ string) []string {
				return passing([]string{"ada", "bob", "all"}, func(user string) error { return p.CheckRun(policy.RunOptions{ExposeTo: user}) })
			},
		},
		{
			"postures",
			map[string][]string{`"full"`: {"full"}, `"landlock"`: {"landlock"}, `"serve"`: {"serve"}},
			[]string{"full"},
			func(p *policy.Policy, _ string) []string {
				return passing([]string{"full", "landlock", "serve"}, func(name string) error { return p.CheckRun(policy.RunOptions{Posture: name}) })
			},
		},
		{
			"credentials",
			map[string][]string{`"secret"`: {"secret"}, `"cookies"`: {"cookies"}, `"aws"`: nil},
			nil, func(p *policy.Policy, _ string) (kinds []string) {
				for _, c := range p.Credentials() {
					kinds = append(kinds, map[bool]string{false: "secret", true: "cookies"}[c.Cookies != nil])
				}
				return kinds
			},
		},
		{
			"vault",
			map[string][]string{`"https://vault.test:8200"`: {"vault"}, `"https://vault.test"`: nil, `"http://vault.test:8200"`: nil},
			nil, func(p *policy.Policy, _ string) []string {
				if p.CheckRun(policy.RunOptions{Vault: true}) == nil || slices.ContainsFunc(p.Credentials(), func(c *policy.Credential) bool { return c.Secret.VaultPath != "" }) {
					return []string{"vault"}
				}
				return nil
			},
		},
	}
)

// A limitBlock has the entries of each key that it sets.
type limitBlock map[string][]string

func drawLimitBlock(t *rapid.T) limitBlock {
	b := limitBlock{}
	for _, key := range cappedKeys {
		if rapid.Bool().Draw(t, key.name) {
			b[key.name] = []string{}
			for _, entry := range slices.Sorted(maps.Keys(key.admits)) {
				if rapid.Bool().Draw(t, entry) {
					b[key.name] = append(b[key.name], entry)
				}
			}
		}
	}
	return b
}

func (k cappedKey) listedIn(b limitBlock, thing string) bool {
	entries := b[k.name]
	if k.name == "read" {
		entries = slices.Concat(entries, b["write"])
	}
	return slices.ContainsFunc(entries, func(entry string) bool { return slices.Contains(k.admits[entry], thing) })
}

func (k cappedKey) allowedBy(blocks []limitBlock, noRules bool, thing string) bool {
	setting := slices.DeleteFunc(slices.Clone(blocks), func(b limitBlock) bool { return b[k.name] == nil })
	if len(setting) == 0 {
		return !noRules || slices.Contains(k.openByDefault, thing) || slices.ContainsFunc(blocks, func(b limitBlock) bool { return k.listedIn(b, thing) })
	}
	return !slices.ContainsFunc(setting, func(b limitBlock) bool { return !k.listedIn(b, thing) })
}

func drawSandboxGrants(t *rapid.T) string {
	some := func(choices ...string) string {
		return quoted(rapid.SliceOfN(rapid.SampledFrom(choices), 0, 2).Draw(t, "entries"), strings.TrimSpace)
	}
	paths := []string{"~/a", "~/a/b", "~/ab", "~/a/link", "~/a/../ab"}
	origin := rapid.SampledFrom([]string{`secret = env("K")`, `secret = vault("a/b", "c")`, "cookies {}"}).Draw(t, "origin")
	return fmt.Sprintf("filesystem {\nread = %s\nwrite = %s\n}\nenvironment { pass = %s }\ncredential \"c\" {\nhosts = [\"a.test\"]\n%s\n}\n",
		some(paths...), some(paths...), some("*", "CI*", "CI_*", "CI_JOB", "KEY"), origin)
}

func TestNoSandboxGrantGoesOverTheLimit(t *testing.T) {
	home := t.TempDir()
	if err := errors.Join(os.MkdirAll(home+"/a/b", 0o700), os.Mkdir(home+"/ab", 0o700), os.Symlink("../ab", home+"/a/link")); err != nil {
		t.Fatal(err)
	}
	escapes, kept := map[string]int{}, map[string]int{}
	for seed := range 400 {
		blocks, noRules := rapid.SliceOfN(rapid.Custom(drawLimitBlock), 1, 2).Example(seed), seed%3 == 0
		layers := rapid.SliceOfN(rapid.Custom(drawSandboxGrants), 3, 3).Example(seed)
		admin := fmt.Sprintf("limit { user_rules = %t }\n", !noRules)
		for _, b := range blocks {
			admin += "limit {\n"
			for key, entries := range b {
				admin += key + " = [" + strings.Join(entries, ", ") + "]\n"
			}
			admin += "}\n"
		}
		load := func(admin string) *policy.Policy {
			c := layered(admin, layers[0])
			c.Files, c.Contents["/project.hcl"] = append(c.Files, policy.File{Layer: policy.Project, Path: "/project.hcl"}), layers[1]
			c.Home, c.Environ, c.Use = home, []string{"VAULT_ADDR=https://vault.test:8200"}, []string{"own"}
			c.Preset = func(string, []string) (string, error) { return layers[2], nil }
			p, err := policy.Load(c)
			if err != nil {
				t.Fatalf("seed %d: %v", seed, err)
			}
			return p
		}
		free, limited := load(""), load(admin)
		for _, key := range cappedKeys {
			for _, thing := range key.granted(limited, home) {
				if kept[key.name]++; !key.allowedBy(blocks, noRules, thing) {
					t.Fatalf("seed %d: %s %s goes over\n%s\n%q", seed, key.name, thing, admin, layers)
				}
			}
			if slices.ContainsFunc(key.granted(free, home), func(thing string) bool { return !key.allowedBy(blocks, noRules, thing) }) {
				escapes[key.name]++
			}
		}
	}
	for _, key := range cappedKeys {
		if escapes[key.name] < 10 || kept[key.name] < 10 {
			t.Errorf("%s: %d scenes go over it without the limit, and %d grants stay within it", key.name, escapes[key.name], kept[key.name])
		}
	}
}

func TestPresetsUnderTheLimit(t *testing.T) {
	home := t.TempDir()
	if err := errors.Join(os.MkdirAll(home+"/copies/npm", 0o700), os.Mkdir(home+"/skills", 0o700)); err != nil {
		t.Fatal(err)
	}
	const use, closed = "use = [\"tool\"]\n", "limit { user_rules = false }\n"
	for _, c := range []struct{ admin, user, want string }{
		{closed + use, "", "[copies/npm skills]"},
		{closed, use, "[copies/npm]"},
		{closed, `filesystem { read = ["~/copies/npm"] }`, "[]"},
	} {
		config := layered(c.admin, c.user)
		config.Home, config.Copies = home, filepath.Join(home, "copies")
		config.Preset = func(string, []string) (string, error) {
			return `filesystem { read = ["~/copies/npm", "~/skills"] }`, nil
		}
		p, err := policy.Load(config)
		if err != nil {
			t.Fatal(err)
		}
		if got := fmt.Sprint(below(home, p.Settings().Filesystem.Read)); got != c.want {
			t.Errorf("%s | %s: reads %s, want %s", c.admin, c.user, got, c.want)
		}
	}
}

func TestSettingsWithoutUserRules(t *testing.T) {
	const user = `dns { forward = ["TXT"] }; audit {; max_age = "1h"; max_size = "1MB"; }`
	for admin, stays := range map[string]bool{"limit {}": true, "limit { user_rules = false }": false} {
		p := under(t, admin, user)
		if r := p.Settings().Retention; (p.DNS().Forward != nil) != stays || (r.MaxAge == time.Hour) != stays || (r.MaxSize == 1e6) != stays {
			t.Errorf("%s: forwards %q, and keeps %+v", admin, p.DNS().Forward, r)
		}
	}
}

func TestSandboxLimitMistakes(t *testing.T) {
	for text, want := range map[string]string{
		`read = ["~/src/*"]`:         "plain paths",
		`write = ["~", "!~/.ssh"]`:   "no exceptions",
		`pass = ["A", "!B"]`:         "no exceptions",
		`expose = [0]`:               "ports of the host",
		`expose = ["9000-8000"]`:     "ports of the host",
		`expose = [true]`:            "ports of the host",
		`credentials = ["cookie"]`:   `did you mean "cookies"`,
		`vault = ["vault.test"]`:     "as VAULT_ADDR has them",
		`record = ["args"]`:          "exec, file, arguments",
		`resources { memory = 512 }`: "a unit",
	} {
		if _, err := policy.Load(layered("limit {\n"+text+"\n}", "")); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
}
