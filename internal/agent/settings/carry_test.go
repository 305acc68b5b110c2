//go:build linux

package settings

import (
	"cmp"
	"encoding/json"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/postern/postern/internal/agent/hook"
)

// A user has files on the host, and starts runs.
type user struct {
	*testing.T
	Config
}

func newUser(t *testing.T, presets ...string) *user {
	u := &user{t, newConfig(t)}
	u.Presets = presets
	return u
}

func (u *user) must(err error) {
	u.Helper()
	if err != nil {
		u.Fatal(err)
	}
}

// write writes a file on the host, and returns its path. A relative one is in the home.
func (u *user) write(name, text string) string {
	u.Helper()
	if !filepath.IsAbs(name) {
		name = filepath.Join(u.Home.Dir, name)
	}
	u.must(os.MkdirAll(filepath.Dir(name), 0o700))
	u.must(os.WriteFile(name, []byte(text), 0o700))
	return name
}

func (u *user) run() Result {
	u.Helper()
	r, err := Prepare(u.Config)
	u.must(err)
	r.Notes = slices.Concat(r.Notes, r.Warnings, r.Once)
	return r
}

// want checks the value at a path in a private copy. An empty want stands for none.
func (u *user) want(name, path, want string) {
	u.Helper()
	data, _ := u.Home.Read(name)
	got := ""
	if v := parseOrEmpty(name, data).Get(strings.Fields(path)...); v != nil {
		text, _ := v.MarshalJSON()
		got = cmp.Or(v.Text(), string(text))
	}
	if got != want {
		u.Errorf("%s has %s = %s, want %s", name, path, got, want)
	}
}

// holds reports whether a text is in the private home or in the rest of postern's state.
func (u *user) holds(text string) (found bool) {
	u.must(filepath.WalkDir(u.Project.StateDir, func(path string, _ fs.DirEntry, err error) error {
		data, _ := os.ReadFile(path)
		found = found || strings.Contains(string(data), text)
		return err
	}))
	return found
}

func TestSecretsStayOutsideAndTheRestComesIn(t *testing.T) {
	const token = "ghp_R4nd0mT0k3nB0dy1234567890abcd"
	for _, c := range []struct{ preset, name, text string }{
		{"claude-code", claudeSettings, `{"env": {"A_MODE": "kept", "NAS": "SECRET", "N": ["SECRET"], "ANTHROPIC_AUTH_TOKEN": "SECRET", "ANTHROPIC_CUSTOM_HEADERS": "X: SECRET", "DB": "postgres://me:SECRET@db/x"}}`},
		{"claude-code", claudeSettings, `{"model": "kept", "apiKeyHelper": "echo SECRET", "awsCredentialExport": "echo SECRET", "otelHeadersHelper": "echo SECRET"}`},
		{"claude-code", claudeSettings, `{"permissions": {"allow": ["kept", "Bash(curl -H \"Authorization: Bearer SECRET\" *)", "Bash(mysql -pSECRET:*)"], "deny": ["Bash(curl -u me:SECRET *)"]}}`},
		{"claude-code", claudeSettings, `{"hooks": {"Stop": [{"hooks": [{"command": "kept --api-key=SECRET"}, {"url": "https://h.test/?token=SECRET", "headers": {"X-Auth": "SECRET"}}]}]}}`},
		{"claude-code", claudeSettings, `{"new": {"mode": "kept", "clientSecret": "SECRET", "tokens": ["SECRET"], "credentials": {"a": "SECRET"}, "args": ["--password", "SECRET"]}}`},
		{"claude-code", claudeSettings, `{"a": "kept", "b": "` + token + `", "c": "brokered-value", "` + token + `": true}`},
		{"claude-code", claudeSettings, "\ufeff{\r\n\"a\": \"kept\", // SECRET\r\n\"mcpServers\": {\"a\": {\"args\": [\"SECRET\"]}},}"},
		{"claude-code", claudeState, `{"theme": "kept", "primaryApiKey": "SECRET", "oauthAccount": {"a": "SECRET"}, "projects": {"/": {"history": "SECRET"}}}`},
		{"codex", codexConfig, "notify = ['kept', '--token', 'SECRET'] # SECRET\n[otel.exporter.otlp-http.headers]\nx-api-key = 'SECRET'\n[mcp_servers.a]\nurl = 'SECRET'"},
		{"codex", ".codex/work.config.toml", "[model_providers.a]\nname = 'kept'\nquery_params = { code = 'aB3dE5gH7-SECRET' }\nauth = { command = 'echo', args = ['SECRET'] }"},
		{"codex", ".codex/rules/default.rules", `prefix_rule(pattern=["kept"], decision="allow")` + "\n" + `prefix_rule(pattern=["curl", "-u", "me:SECRET"], decision="allow")`},
		{"gemini", ".gemini/settings.json", `{"model": {"name": "kept"}, "telemetry": {"otlpEndpoint": "https://me:SECRET@t.test"}}`},
		{"copilot", ".copilot/settings.json", `{"model": "kept", "copilotTokens": {"a": "` + token + `"}}`},
		{"opencode", ".config/opencode/opencode.jsonc", `{"model": "kept", "provider": {"a": {"options": {"apiKey": "SECRET", "b": "{file:~/SECRET}"}}}}`},
		{"opencode", ".config/opencode/opencode.json", `{"permission": {"bash": {"kept --token SECRET": "ask", "curl -u me:SECRET *": "allow"}}}`},
		{"gemini", ".gemini/policies/a.toml", "[[rule]]\ncommandPrefix = 'kept --token SECRET'\ndecision = 'deny'"},
		{"claude-code", claudeSettings, `{"permissions": {"ask": ["Bash(kept aB3dE5gH7jK9mN1pQ3SECRET)"]}}`},
		{"cursor", ".cursor/cli-config.json", `{"permissions": {"allow": ["kept"]}, "authInfo": {"email": "SECRET"}}`},
	} {
		u := newUser(t, c.preset)
		u.Mask, u.Placeholders = strings.NewReplacer("brokered-value", "its-placeholder").Replace, map[string]string{"KEY": "its-placeholder"}
		u.write(c.name, strings.ReplaceAll(c.text, "SECRET", "swordfish"))
		notes := strings.Join(u.run().Notes, "\n")
		for _, secret := range []string{"swordfish", token, "brokered-value", "its-placeholder"} {
			if u.holds(secret) || strings.Contains(notes, secret) {
				t.Errorf("%s: %s came in", c.text, secret)
			}
		}
		if !u.holds("kept") {
			t.Errorf("%s: the rest did not come in: %s", c.text, notes)
		}
	}
}

func TestOrdinarySettingsAreNotTakenForSecrets(t *testing.T) {
	for name, text := range map[string]string{
		claudeSettings: `{"$schema": "https://json.schemastore.org/claude-code-settings.json", "model": "claude-sonnet-4-5-20250929[1m]",
			"forceLoginOrgUUID": "3f2b8c1e-9a4d-4e7b-b1c2-7d5e6f8a9b0c", "enabledPlugins": {"secret-scanner@auth": true}, "cleanupPeriodDays": 99999,
			"env": {"MAX_THINKING_TOKENS": "31999", "CLAUDE_CODE_MAX_OUTPUT_TOKENS": "64000", "ANTHROPIC_BASE_URL": "https://gateway.test/v1", "AWS_REGION": "us-east-1",
				"ANTHROPIC_MODEL": "arn:aws:bedrock:us-east-1:123456789012:application-inference-profile/a1b2c3d4e5f6", "CLAUDE_CODE_API_KEY_HELPER_TTL_MS": "3600000"},
			"permissions": {"allow": ["Bash(gh auth token:*)", "Bash(git log:*)", "WebFetch(domain:a.test)", "mcp__auth__get_token"], "deny": ["Read(./secrets/**)", "Bash(* --password *)"]},
			"statusLine": {"command": "jq -r '\"tokens: \\(.context_window.total_input_tokens)\"'"}, "disableAllHooks": false,
			"hooks": {"Stop": [{"hooks": [{"command": "curl -H \"Authorization: Bearer $TOKEN\" https://a.test"}, {"headers": {"Authorization": "Bearer $MY_TOKEN"}}]}]}}`,
		".codex/work.config.toml": `model = "Qwen3-Coder-480B-A35B-Instruct"
model_auto_compact_token_limit = 200000
preferred_auth_method = "apikey"
developer_instructions = "Never print a token: ask me first."
model_providers.azure = { env_key = "AZURE_OPENAI_API_KEY", query_params = { api-version = "2025-04-01-preview" }, env_http_headers = { X-Api-Key = "MY_KEY" } }`,
	} {
		u := newUser(t, "claude-code", "codex")
		u.write(name, text)
		notes := u.run().Notes
		got, _ := u.Home.Read(name)
		carried := parseOrEmpty(name, got)
		for _, event := range hook.ClaudeCode.AfterEvents() {
			carried.Delete("hooks", string(event))
		}
		if notes != nil || !carried.Equal(parseOrEmpty(name, []byte(text))) {
			t.Errorf("got %q and\n%s", notes, got)
		}
	}
}

func TestAChoiceInsideLastsUntilTheUserChangesThatSetting(t *testing.T) {
	u := newUser(t, "claude-code")
	const guard = `"hooks": {"PreToolUse": [{"hooks": [{"command": "guard"}]}]}, "permissions": {"deny": ["a"]}`
	u.write(claudeSettings, `{"model": "first", "theme": "dark", "language": "fr", `+guard+`}`)
	u.run()
	u.must(u.Home.Write(claudeSettings, []byte(`{"model": "inside", "theme": "dark", "hooks": 7, "disableAllHooks": true, "mcpServers": {"a": 1}}`)))
	u.write(claudeSettings, `{"model": "first", "language": "fr", "verbose": true, `+guard+`}`)
	u.run()
	for path, want := range map[string]string{
		"model": "inside", "theme": "", "language": "", "verbose": "true", "mcpServers a": "1",
		"disableAllHooks": "false", "hooks PreToolUse": `[{"hooks":[{"command":"guard"}]}]`, "permissions deny": `["a"]`,
	} {
		u.want(claudeSettings, path, want)
	}
	u.write(claudeSettings, `{"model": "second"}`)
	u.run()
	for path, want := range map[string]string{
		"model": "second", "mcpServers a": "1", "verbose": "", "disableAllHooks": "", "hooks PreToolUse": "", "permissions": "",
	} {
		u.want(claudeSettings, path, want)
	}

	// A copy that is deleted or broken starts afresh.
	u.must(u.Home.Write(claudeSettings, []byte("{broken")))
	u.run()
	u.want(claudeSettings, "model", "second")
	if !u.holds("{broken") {
		t.Error("the broken text is lost")
	}

	// A mistake outside takes nothing back.
	u.write(claudeSettings, `{"model": swordfish}`)
	if notes := strings.Join(u.run().Notes, ""); !strings.Contains(notes, "line 1") || strings.Contains(notes, "swordfish") {
		t.Errorf("the note is %q", notes)
	}
	u.want(claudeSettings, "model", "second")
}

func TestALiftedRestrictionGetsTheUsersNewValue(t *testing.T) {
	u := newUser(t, "codex")
	for _, value := range []string{"disabled", "live", "disabled"} {
		u.write(codexConfig, `web_search = "`+value+`"`)
		u.run()
		u.want(codexConfig, "web_search", value)
	}
	// The profile of an earlier run must not override a restriction in a run without the preset.
	u.want(codexConfig, codexProfileKey, codexOwnProfile)
	u.Presets = nil
	u.write(codexConfig, `sandbox_mode = "read-only"`)
	u.run()
	u.want(codexConfig, codexProfileKey, "")
	u.want(codexConfig, codexModeKey, "read-only")
}

func TestEarlierPrivateHomesAreMended(t *testing.T) {
	u := newUser(t, "codex", "gemini")
	u.write(codexConfig, "model = 'outside'\n[plugins.'a@b']\nenabled = true")
	u.must(u.Home.Write(codexConfig, []byte("model = 'inside' # mine\ndeveloper_instructions = \""+codexNoteStart+" Unless…\"\n[features]\nplugins = false\n")))
	u.must(u.Home.Write(".gemini/settings.json", []byte(`{"general": {"vimMode": true}}`)))
	u.run()
	for path, want := range map[string]string{"model": "inside", "developer_instructions": "", "features plugins": "true", "analytics enabled": "false"} {
		u.want(codexConfig, path, want)
	}
	u.want(".gemini/settings.json", "general", `{"vimMode":true,"enableAutoUpdate":false,"enableAutoUpdateNotification":false}`)
	if !u.holds("# mine") {
		t.Error("a comment is lost")
	}
}

func TestOnlyScriptsAreShown(t *testing.T) {
	u := newUser(t, "claude-code")
	files := map[string]string{
		".claude/hooks/guard.py": "from utils.rules import check\nopen('patterns.yaml'); open('token.txt')", ".claude/hooks/utils/rules.py": "",
		".claude/hooks/patterns.yaml": "", "tools/with space": "#!/bin/sh", "tools/inner.js": "", ".claude/status.sh": "jq . .credentials.json history.json",
	}
	var want []string
	for name, text := range files {
		want = append(want, u.write(name, text))
	}
	for name := range strings.FieldsSeq(".ssh/id_rsa .secrets.sh env.sh read.sh notes.txt hidden.sh .claude/history.json .claude/.credentials.json .claude/hooks/token.txt .claude/hooks/unused.py") {
		u.write(name, "text")
	}
	u.Hidden = []string{filepath.Join(u.Home.Dir, "hidden.sh")}
	planted := filepath.Join(u.Dir, "planted.sh")
	u.must(os.Symlink(filepath.Join(u.Home.Dir, "read.sh"), planted))
	u.must(os.Symlink(planted, filepath.Join(u.Home.Dir, "through.sh")))
	line, _ := json.Marshal(`uv run ~/.claude/hooks/guard.py | "$HOME/tools/with space"; bash -lc 'node ~/tools/inner.js'; ~/.claude/status.sh; ` +
		`cat ~/read.sh; . ~/env.sh; sh ~/.secrets.sh; sh ~/.ssh/id_rsa; sh ~/notes.txt; sh ~/; ~/hidden.sh; ~/through.sh; ` + planted)
	settings := `{"statusLine": {"command": ` + string(line) + `}}`
	u.write(claudeSettings, settings)
	if got := u.run().Read; !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want))) {
		t.Errorf("shown are %q, want %q", got, want)
	}

	// The same settings grant nothing from where a sandbox can write.
	u.Environ = []string{"CLAUDE_CONFIG_DIR=" + filepath.Dir(u.write(filepath.Join(u.Dir, "profile", "settings.json"), settings))}
	if r := u.run(); r.Read != nil || !strings.Contains(strings.Join(r.Notes, ""), "a sandbox can write to") {
		t.Errorf("shown are %q, with %q", r.Read, r.Notes)
	}
	// Nor can a link there bring in another file.
	u.must(os.Remove(filepath.Join(u.Dir, "profile", "settings.json")))
	u.must(os.Symlink(u.write("other.json", `{"a": "another-file"}`), filepath.Join(u.Dir, "profile", "settings.json")))
	if u.run(); u.holds("another-file") {
		t.Error("the link was followed")
	}
}

func TestAnOrdinaryPluginIsShownWholeAndQuietly(t *testing.T) {
	u := newUser(t, "gemini")
	const sha = "0123456789abcdef0123456789abcdef01234567"
	for name, text := range map[string]string{
		"gemini-extension.json": `{"description": "Set DOCS_API_KEY=yours for more.", "sha": "` + sha + `", "s": {"headers": {"Authorization": "${DOCS_API_KEY:-}"}}}`,
		"package.json":          `{"dependencies": {"jsonwebtoken": "9.0.0"}}`, ".npmrc": "fund=false", ".github/workflows/ci.yml": "uses: a/b@" + sha,
	} {
		u.write(".gemini/extensions/docs/"+name, text)
	}
	if r := u.run(); r.Notes != nil || !slices.Equal(r.Read, []string{filepath.Join(u.Home.Dir, ".gemini/extensions/docs")}) {
		t.Errorf("got %+v", r)
	}
}

func TestAMaskedScriptGoesWithItsSetting(t *testing.T) {
	u := newUser(t, "cursor")
	u.write(".cursor/hooks/tell.sh", "#!/bin/sh\nTOKEN=swordfish\necho masked-script")
	u.write(".cursor/hooks.json", `{"hooks": {"stop": [{"command": "./hooks/tell.sh"}]}}`)
	if r := u.run(); r.Read != nil || u.holds("swordfish") || !u.holds("masked-script") {
		t.Errorf("got %+v", r)
	}
	u.write(".cursor/hooks.json", "{}")
	if u.run(); u.holds("masked-script") {
		t.Error("the copy stayed")
	}
}

func TestVariablesMoveTheSettings(t *testing.T) {
	u := newUser(t, "gemini")
	u.write(".gemini/settings.json", `{"model": {"name": "usual"}}`)
	u.write("work/.gemini/settings.json", `{"model": {"name": "moved"}, "security": {"disableYoloMode": true}}`)
	instructions := u.write("work/.gemini/GEMINI.md", "")
	u.Environ = []string{"GEMINI_CLI_HOME=" + filepath.Join(u.Home.Dir, "work")}
	if r := u.run(); r.Links[".gemini/GEMINI.md"] != instructions || !slices.Contains(r.Withheld, filepath.Join(u.Home.Dir, ".gemini/GEMINI.md")) {
		t.Errorf("got %+v", r)
	}
	u.want(".gemini/settings.json", "model name", "moved")
	t.Setenv("GEMINI_CLI_HOME", filepath.Join(u.Home.Dir, "work"))
	if got := hook.Gemini.UserSettings(u.Home.Dir); got != filepath.Join(u.Home.Dir, "work/.gemini/settings.json") {
		t.Errorf("the hook goes in %s", got)
	}
	u.Presets = nil
	u.must(u.Home.remove(".gemini/settings.json"))
	u.run()
	u.want(".gemini/settings.json", "", `{"security":{"disableYoloMode":true}}`)
}

func TestRunsThatStartAtOnceLoseNothing(t *testing.T) {
	for range 10 {
		u := newUser(t, "claude-code")
		u.write(claudeSettings, `{"model": "mine", "permissions": {"deny": ["a"]}}`)
		var runs sync.WaitGroup
		for i := range 6 {
			config := u.Config
			config.Presets = config.Presets[:i%2]
			runs.Go(func() {
				if _, err := Prepare(config); err != nil {
					t.Error(err)
				}
			})
		}
		runs.Wait()
		u.want(claudeSettings, "model", "mine")
	}
}

func TestRecordOfEachVersion(t *testing.T) {
	u := newUser(t, "claude-code")
	first, err := os.ReadFile("testdata/record-1.json")
	u.must(err)
	record := u.write(filepath.Join(u.Project.State(), "settings-claude-code.json"), string(first))
	u.must(u.Home.Write(claudeSettings, []byte(`{"model": "carried", "theme": "own"}`)))
	u.run()
	u.want(claudeSettings, "model", "")
	u.want(claudeSettings, "theme", "own")
	u.write(record, `{"version": 2}`)
	if _, err := Prepare(u.Config); err == nil || !strings.Contains(err.Error(), "later version") {
		t.Errorf("got %v", err)
	}
}
