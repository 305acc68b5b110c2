package preset

import (
	"strings"
	"testing"
)

func TestForCommand(t *testing.T) {
	for line, want := range map[string]string{
		"claude -p hello":                         "claude-code",
		"./node_modules/.bin/codex exec":          "codex",
		"/opt/bin/cursor-agent":                   "cursor",
		"npx -y @anthropic-ai/claude-code@latest": "claude-code",
		"npx --package=@google/gemini-cli gemini": "gemini",
		"npx -p @github/copilot -- copilot":       "copilot",
		"bunx opencode-ai@1.0.0":                  "opencode",
		"aider --model x":                         "aider",
		"npx cowsay claude":                       "",
		"npx -y":                                  "",
		"echo claude":                             "",
		"claude/build.sh":                         "",
		"":                                        "",
	} {
		if got, ok := ForCommand(strings.Fields(line)); got != want || ok != (want != "") {
			t.Errorf("%q gives %q, %v; want %q", line, got, ok, want)
		}
	}
}
