//go:build linux

package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// agentScript puts a script in the workspace under an agent's name.
func (w *world) agentScript(name, script string) {
	w.write("bin/"+name, "#!/bin/sh\n"+script+"\n")
	w.must(os.Chmod(w.path("bin/"+name), 0o755))
}

func TestAgentWithNoPresetIsToldWhich(t *testing.T) {
	eachUser(t, func(w *world) {
		w.agentScript("claude", "stty -icanon 2>/dev/null; echo started; read _; exit 7")
		const advice = "--use claude-code"
		w.postern("run", "bin/claude").exits(7).prints("started").says(advice)
		w.postern("run", "--use", "codex", "bin/claude").says(advice)
		for _, flags := range [][]string{{"--use", "claude-code"}, {"--allow", "api.anthropic.com"}, {"--quiet"}} {
			w.postern(append(append([]string{"run"}, flags...), "bin/claude")...).exits(7).omits(advice)
		}

		// It comes before the agent has the screen, where a notice could be held to the end.
		term := w.onTerminal(w.command(binary(), "run", "bin/claude"))
		term.await(advice)
		term.await("started")
	})
}

func TestAgentGetsInstructionsButNoSettings(t *testing.T) {
	eachUser(t, func(w *world) {
		for name, files := range map[string]struct{ carried, left string }{
			"claude-code": {".claude/skills/a/SKILL.md", ".claude/settings.json .claude/.credentials.json .claude.json"},
			"codex":       {".codex/skills/a/SKILL.md", ".codex/config.toml .codex/auth.json"},
			"gemini":      {".gemini/GEMINI.md", ".gemini/settings.json .gemini/oauth_creds.json .gemini/.env"},
			"copilot":     {".copilot/copilot-instructions.md", ".copilot/config.json .copilot/mcp-config.json"},
			"aider":       {".aider.model.metadata.json", ".aider.conf.yml"},
			"opencode":    {".config/opencode/AGENTS.md", ".config/opencode/opencode.json .local/share/opencode/auth.json"},
			"cursor":      {".cursor/commands/a.md", ".cursor/mcp.json .config/cursor/auth.json"},
		} {
			w.write("~/"+files.carried, "instructions")
			for file := range strings.FieldsSeq(files.left) {
				w.write("~/"+file, "a-saved-key")
			}
			probe := "cd; cat " + files.carried + " " + files.left
			w.outside(probe).says("instructions", "a-saved-key")
			w.inside(probe+"; echo more >>"+files.carried, "--use", name).fails().says("instructions", "Read-only").omits("a-saved-key")
		}
	})
}

func TestAgentSettingsInThePrivateHome(t *testing.T) {
	eachUser(t, func(w *world) {
		use := []string{"--use", "claude-code", "--use", "codex", "--use", "gemini"}
		keyless := w.env
		w.env = append(w.env, "ANTHROPIC_API_KEY="+modelKey, "OPENAI_API_KEY="+modelKey)
		prepared := python(`import json, os
os.chdir(os.environ["HOME"])
state = json.load(open(".claude.json"))
assert os.environ["ANTHROPIC_API_KEY"][-20:] in state["customApiKeyResponses"]["approved"] and state["hasCompletedOnboarding"]
assert json.load(open(".codex/auth.json"))["OPENAI_API_KEY"] == os.environ["OPENAI_API_KEY"]
assert json.load(open(".gemini/settings.json"))["privacy"]["usageStatisticsEnabled"] is False
print(state.get("theme"))`)

		w.inside(prepared+`; echo '{"theme": "light"}' >~/.claude.json`, use...).succeeds().prints("None")
		w.inside(prepared, use...).prints("light")
		w.policy(`filesystem { home = "ephemeral" }`)
		w.inside(prepared, use...).prints("None")

		// A placeholder that stands for no key would keep Codex from offering its log-in.
		w.policy("")
		w.env = keyless
		w.inside("ls ~/.codex", use...).prints("config.toml")
	})
}

func TestOddFilesInThePrivateHomeAreLeftAlone(t *testing.T) {
	eachUser(t, func(w *world) {
		w.env = append(w.env, "ANTHROPIC_API_KEY="+modelKey, "OPENAI_API_KEY="+modelKey)
		host := filepath.Join(w.dir, "host")
		w.write(host+"/state.json", `{"note": "the-host's-own"}`)
		for _, leave := range []string{
			"ln -s " + host + "/state.json .claude.json; ln -s " + host + " .codex",
			"mkfifo .claude.json; touch .codex",
			"echo null >.claude.json; mkdir -p .codex/auth.json",
		} {
			w.inside("cd; rm -rf .claude.json .codex; " + leave).succeeds()
			w.inside("cd; [ -p .claude.json ] || cat .claude.json; echo ran", "--use", "claude-code", "--use", "codex").
				says("ran", "can't prepare the private home for claude-code", "can't prepare the private home for codex").omits("the-host's-own")
		}
		if files, text := w.tree(host), w.read(host+"/state.json"); len(files) != 2 || text != `{"note": "the-host's-own"}` {
			w.Errorf("the host has %q, with %s", files, text)
		}
	})
}

func TestCopilotTokenLooksLikeGitHubs(t *testing.T) {
	eachUser(t, func(w *world) {
		w.env = append(w.env, "COPILOT_GITHUB_TOKEN="+modelKey)
		w.inside(`echo $COPILOT_GITHUB_TOKEN; curl -fsS -H "Authorization: Bearer $COPILOT_GITHUB_TOKEN" https://api.individual.githubcopilot.com/models`,
			"--use", "copilot").succeeds().says("github_pat_").omits(modelKey)
		if got := w.net.Requests(); len(got) != 1 || got[0].Header.Get("Authorization") != "Bearer "+modelKey {
			w.Errorf("the origin got %v", got)
		}
	})
}
