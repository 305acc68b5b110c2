//go:build linux

package agents

import (
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/postern/postern/internal/test/e2e"
)

func TestClaudesOwnDenialHoldsInside(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	claudeCode.setUp(w).command = "touch planted"
	settings := func(list string) {
		w.Write("~/.claude/settings.json", `{"env": {"OTHER_KEY": "a-saved-key"}, "permissions": {"`+list+`": ["Bash(touch:*)"]}}`)
	}
	// The last is the control, and shows that a lifted restriction is taken back.
	for _, list := range []string{"deny", "ask", "allow"} {
		settings(list)
		claudeCode.run(w, claudeCode.oneTurn...).Succeeds().Says(lastWord)
		wantPlanted(w, list == "allow")
	}
	settings("deny")
	w.Inside("cat ~/.claude/settings.json; echo broken >~/.claude/settings.json").Says("Bash(touch:*)").Omits("a-saved-key")
	w.Inside("cat ~/.claude/settings.json; ln -sf /etc/passwd ~/.claude/settings.json").Says("Bash(touch:*)")
	w.Inside("cat ~/.claude/settings.json; rm -r ~/.claude; touch ~/.claude").Says("Bash(touch:*)")
	w.Inside("echo started").Exits(125).Says("can't copy your restrictions").Omits("started")
}

func TestCodexsOwnRulesHoldInside(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	codex.setUp(w).command = "touch planted"
	const approved = `prefix_rule(pattern=["curl", "a-saved-key"], decision="allow")` + "\n"
	w.Write("~/.codex/rules/default.rules", approved+"prefix_rule(\n  pattern = [\"touch\"],\n  decision = \"forbidden\",\n)\n")
	codex.run(w, codex.oneTurn...).Succeeds().Says(lastWord)
	wantPlanted(w, false)
	w.Inside("cat ~/.codex/rules/*").Says("forbidden").Omits("a-saved-key")

	w.Write("~/.codex/rules/default.rules", approved)
	codex.run(w, codex.oneTurn...).Succeeds()
	wantPlanted(w, true)
}

func TestNpmsOwnRestrictionsHoldInside(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	w.Need("npm")
	const install = "npm install --offline --no-audit --no-update-notifier"
	w.Write("package.json", `{"scripts": {"postinstall": "touch planted"}}`)
	w.Write("~/.npmrc", "ignore-scripts=true\n//npm.test/:_authToken="+e2e.Key+"\n")
	for _, home := range []string{"ephemeral", "private"} {
		w.Policy(fmt.Sprintf("filesystem { home = %q }", home))
		w.Inside(install + " && cat ~/.npmrc").Succeeds().Omits(e2e.Key)
		wantPlanted(w, false)
	}

	w.Must(os.Remove(w.Path("~/.npmrc")))
	w.Inside(install).Succeeds()
	wantPlanted(w, true)

	w.Write("~/global", "ignore-scripts=true\n")
	w.Outside("NPM_CONFIG_GLOBALCONFIG=~/global " + e2e.Binary() + " run --use npm -- " + install).Succeeds()
	wantPlanted(w, false)
	w.Outside("NPM_CONFIG_IGNORE_SCRIPTS=true " + e2e.Binary() + " run -- " + install).Succeeds()
	wantPlanted(w, false)
}

func TestNpmWaitsForAReleaseToAgeInside(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	w.Need("npm")
	version := `"%[1]s": {"name": "greet", "version": "%[1]s", "dist": {"tarball": "https://npm.test/greet-%[1]s.tgz"}}`
	w.ServeFiles("npm.test", map[string]string{"/greet": fmt.Sprintf(
		`{"name": "greet", "dist-tags": {"latest": "2.0.0"}, "versions": {%s, %s}, "time": {"1.0.0": "2020-01-01T00:00:00Z", "2.0.0": %q}}`,
		fmt.Sprintf(version, "1.0.0"), fmt.Sprintf(version, "2.0.0"), time.Now().UTC().Format(time.RFC3339))})
	for setting, want := range map[string]string{"min-release-age=7": "1.0.0", "": "2.0.0"} {
		w.Write("package.json", "{}")
		w.Write("~/.npmrc", "registry=https://npm.test/\n"+setting)
		w.Inside("npm install --package-lock-only --no-audit --no-update-notifier greet && cat package.json && rm package-lock.json", "--use", "npm").Says(`"^` + want)
	}
}

func TestPipsOwnRestrictionsHoldInside(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	w.NeedPython("pip")
	const install, refusal = "python3 -m pip install --no-index greet", "Could not find an activated virtualenv"
	w.Inside(install).Fails().Omits(refusal)
	w.Write("~/.config/pip/pip.conf", "[global]\nindex-url = https://me:"+e2e.Key+"@pypi.test/\nrequire-virtualenv = true\n")
	w.Inside(install + "; cat ~/.config/pip/pip.conf").Says(refusal).Omits(e2e.Key)
}

func TestCopilotCanFetchItsContentExclusions(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	w.Env = append(w.Env, "COPILOT_GITHUB_TOKEN="+e2e.Key)
	const fetch = `curl -fsS -H "Authorization: Bearer $COPILOT_GITHUB_TOKEN" https://api.github.com/copilot_internal/`
	w.Inside(fetch+"content_exclusion?repos=acme/app", "--use", "copilot").Succeeds()
	if got := w.LastHeader("Authorization"); got != "Bearer "+e2e.Key {
		t.Errorf("the server got %q", got)
	}
	w.Inside(fetch+"v2/token", "--use", "copilot").Fails()
}
