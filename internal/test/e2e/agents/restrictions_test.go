//go:build linux

package e2e

import (
	"fmt"
	"os"
	"testing"
	"time"
)

func TestClaudesOwnDenialHoldsInside(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	claudeCode.setUp(w).command = "touch planted"
	settings := func(list string) {
		w.write("~/.claude/settings.json", `{"env": {"OTHER_KEY": "a-saved-key"}, "permissions": {"`+list+`": ["Bash(touch:*)"]}}`)
	}
	// The last is the control, and shows that a lifted restriction is taken back.
	for _, list := range []string{"deny", "ask", "allow"} {
		settings(list)
		claudeCode.run(w, claudeCode.oneTurn...).succeeds().says(lastWord)
		w.wantPlanted(list == "allow")
	}
	settings("deny")
	w.inside("cat ~/.claude/settings.json; echo broken >~/.claude/settings.json").says("Bash(touch:*)").omits("a-saved-key")
	w.inside("cat ~/.claude/settings.json; ln -sf /etc/passwd ~/.claude/settings.json").says("Bash(touch:*)")
	w.inside("cat ~/.claude/settings.json; rm -r ~/.claude; touch ~/.claude").says("Bash(touch:*)")
	w.inside("echo started").exits(125).says("can't copy your restrictions").omits("started")
}

func TestCodexsOwnRulesHoldInside(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	codex.setUp(w).command = "touch planted"
	const approved = `prefix_rule(pattern=["curl", "a-saved-key"], decision="allow")` + "\n"
	w.write("~/.codex/rules/default.rules", approved+"prefix_rule(\n  pattern = [\"touch\"],\n  decision = \"forbidden\",\n)\n")
	codex.run(w, codex.oneTurn...).succeeds().says(lastWord)
	w.wantPlanted(false)
	w.inside("cat ~/.codex/rules/*").says("forbidden").omits("a-saved-key")

	w.write("~/.codex/rules/default.rules", approved)
	codex.run(w, codex.oneTurn...).succeeds()
	w.wantPlanted(true)
}

func TestNpmsOwnRestrictionsHoldInside(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	w.need("npm")
	const install = "npm install --offline --no-audit --no-update-notifier"
	w.write("package.json", `{"scripts": {"postinstall": "touch planted"}}`)
	w.write("~/.npmrc", "ignore-scripts=true\n//npm.test/:_authToken="+key+"\n")
	for _, home := range []string{"ephemeral", "private"} {
		w.policy(fmt.Sprintf("filesystem { home = %q }", home))
		w.inside(install + " && cat ~/.npmrc").succeeds().omits(key)
		w.wantPlanted(false)
	}

	w.must(os.Remove(w.path("~/.npmrc")))
	w.inside(install).succeeds()
	w.wantPlanted(true)

	w.write("~/global", "ignore-scripts=true\n")
	w.outside("NPM_CONFIG_GLOBALCONFIG=~/global " + binary() + " run --use npm -- " + install).succeeds()
	w.wantPlanted(false)
	w.outside("NPM_CONFIG_IGNORE_SCRIPTS=true " + binary() + " run -- " + install).succeeds()
	w.wantPlanted(false)
}

func TestNpmWaitsForAReleaseToAgeInside(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	w.need("npm")
	version := `"%[1]s": {"name": "greet", "version": "%[1]s", "dist": {"tarball": "https://npm.test/greet-%[1]s.tgz"}}`
	w.serveFiles("npm.test", map[string]string{"/greet": fmt.Sprintf(
		`{"name": "greet", "dist-tags": {"latest": "2.0.0"}, "versions": {%s, %s}, "time": {"1.0.0": "2020-01-01T00:00:00Z", "2.0.0": %q}}`,
		fmt.Sprintf(version, "1.0.0"), fmt.Sprintf(version, "2.0.0"), time.Now().UTC().Format(time.RFC3339))})
	for setting, want := range map[string]string{"min-release-age=7": "1.0.0", "": "2.0.0"} {
		w.write("package.json", "{}")
		w.write("~/.npmrc", "registry=https://npm.test/\n"+setting)
		w.inside("npm install --package-lock-only --no-audit --no-update-notifier greet && cat package.json && rm package-lock.json", "--use", "npm").says(`"^` + want)
	}
}

func TestPipsOwnRestrictionsHoldInside(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	w.needPython("pip")
	const install, refusal = "python3 -m pip install --no-index greet", "Could not find an activated virtualenv"
	w.inside(install).fails().omits(refusal)
	w.write("~/.config/pip/pip.conf", "[global]\nindex-url = https://me:"+key+"@pypi.test/\nrequire-virtualenv = true\n")
	w.inside(install + "; cat ~/.config/pip/pip.conf").says(refusal).omits(key)
}

func TestCopilotCanFetchItsContentExclusions(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	w.env = append(w.env, "COPILOT_GITHUB_TOKEN="+key)
	const fetch = `curl -fsS -H "Authorization: Bearer $COPILOT_GITHUB_TOKEN" https://api.github.com/copilot_internal/`
	w.inside(fetch+"content_exclusion?repos=acme/app", "--use", "copilot").succeeds()
	if got := w.lastHeader("Authorization"); got != "Bearer "+key {
		t.Errorf("the server got %q", got)
	}
	w.inside(fetch+"v2/token", "--use", "copilot").fails()
}
