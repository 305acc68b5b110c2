package restriction_test

import (
	"maps"
	"os"
	"path/filepath"
	"testing"

	"github.com/postern/postern/internal/format/restriction"
)

func TestOnlyRestrictionsAreMergedAndLaterTakenBack(t *testing.T) {
	for _, c := range []struct{ name, outside, inside, merged, after string }{
		{
			".npmrc", "//r.test/:_authToken=key\n  ignore-scripts = true\n;before=x\nmin-release-age-exclude[]=a\nmin-release-age-exclude[]=b",
			"fund=false\nignore-scripts=false\n",
			"  ignore-scripts = true\nmin-release-age-exclude[]=a\nmin-release-age-exclude[]=b\nfund=false\n", "fund=false\n",
		},
		{".npmrc", "# caf\xe9\nignore-scripts=${ON} ; key\nbefore=${KEY}\n", "", "ignore-scripts=true\nbefore=${KEY}\n", ""},
		{".claude/settings.json", `{"permissions": {"ask": ["Bash(PGPASSWORD=key psql:*)"]}}`, "{}", `{"permissions":{"ask":["Bash(PGPASSWORD=* psql:*)"]}}`, `{"permissions":{"ask":[]}}`},
		{".yarnrc", "_authToken key\n--install.ignore-scripts true\n", "", "--install.ignore-scripts true\n", ""},
		{
			".yarnrc.yml", "npmAuthToken: key\nenableScripts: false\nnpmPreapprovedPackages:\n  - a\nnpmScopes:\n  enableScripts: key\n", "---\nx: 1\n",
			"---\nenableScripts: false\nnpmPreapprovedPackages:\n  - a\nx: 1\n", "---\nx: 1\n",
		},
		{
			".bunfig.toml", "[install]\nregistry = \"https://key@r.test/[\"\nminimumReleaseAgeExcludes = [ # it's\n\"a\",\n]\ntoken = 'key'\n", "a = 1\n",
			"a = 1\n[install]\nminimumReleaseAgeExcludes = [\n\"a\",\n]\n", "a = 1\n[install]\n",
		},
		{
			".config/pip/pip.conf", "[global]\nindex-url = https://key@r.test\n[install]\nonly-binary =\n  :all:\n", "[install]\nuser = 1\n",
			"[install]\nonly-binary =\n  :all:\nuser = 1\n", "[install]\nuser = 1\n",
		},
		{
			".codex/config.toml", "note = \"\"\"\n[x]\n\"\"\"\nsandbox_mode = \"danger-full-access\"\nweb_search = \"disabled\" # why\n", "[features]\n",
			"web_search = \"disabled\"\n[features]\n", "[features]\n",
		},
		{
			".claude/settings.json", `{"env": {"K": "key"}, "permissions": {"allow": ["a"], "deny": ["b"], "defaultMode": "acceptEdits"}}`,
			`{"permissions":{"deny":["own"]}}`, `{"permissions":{"deny":["own","b"]}}`, `{"permissions":{"deny":["own"]}}`,
		},
		{".cursor/cli-config.json", `{"permissions": {"deny": ["b"]}}`, `{"permissions":7}`, `{"permissions":{"deny":["b"]}}`, `{"permissions":{"deny":[]}}`},
		{".config/opencode/opencode.json", `{"permission": {"z": "ask", /* why */ "a": "deny"}}`, `{broken`, `{"permission":{"z":"ask","a":"deny"}}`, `{}`},
	} {
		home := t.TempDir()
		path := filepath.Join(home, c.name)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(c.outside), 0o600); err != nil {
			t.Fatal(err)
		}
		found := restriction.Find(home, []string{"ON=true", "KEY=key"})[c.name]
		merged, _ := restriction.Merge(c.name, c.inside, nil, found)
		again, _ := restriction.Merge(c.name, merged, found, found)
		after, _ := restriction.Merge(c.name, merged, found, nil)
		if merged != c.merged || again != c.merged || after != c.after {
			t.Errorf("%s: merged to %q, then %q, and left %q; want %q and %q", c.name, merged, again, after, c.merged, c.after)
		}
	}
}

func TestOnlyRestrictingVariablesAreFound(t *testing.T) {
	got := restriction.Variables([]string{"NPM_CONFIG_IGNORE_SCRIPTS=true", "npm_config__authToken=key", "UV_EXCLUDE_NEWER=7 days", "PIP_INDEX_URL=key", "GO=1"})
	if want := map[string]string{"NPM_CONFIG_IGNORE_SCRIPTS": "true", "UV_EXCLUDE_NEWER": "7 days"}; !maps.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
