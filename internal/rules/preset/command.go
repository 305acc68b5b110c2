package preset

import (
	"path/filepath"
	"slices"
	"strings"
)

// An agent is a preset, and the names that its program goes by.
type agent struct{ preset, program, npmPackage string }

var agents = []agent{
	{"claude-code", "claude", "@anthropic-ai/claude-code"},
	{"codex", "codex", "@openai/codex"},
	{"gemini", "gemini", "@google/gemini-cli"},
	{"copilot", "copilot", "@github/copilot"},
	{"aider", "aider", ""},
	{"opencode", "opencode", "opencode-ai"},
	{"cursor", "cursor-agent", ""},
}

// ForCommand returns the preset of the agent that a command line starts.
func ForCommand(args []string) (name string, ok bool) {
	if len(args) == 0 {
		return "", false
	}
	program := filepath.Base(args[0])
	if program == "npx" || program == "bunx" {
		program = npxTarget(args[1:])
	}
	i := slices.IndexFunc(agents, func(a agent) bool { return program == a.program || program == a.npmPackage })
	if program == "" || i < 0 {
		return "", false
	}
	return agents[i].preset, true
}

// npxTarget returns the package or program that npx is given, without its version.
func npxTarget(args []string) string {
	for _, arg := range args {
		if arg = strings.TrimPrefix(arg, "--package="); strings.HasPrefix(arg, "-") {
			continue
		}
		if at := strings.LastIndexByte(arg, '@'); at > 0 {
			return arg[:at]
		}
		return arg
	}
	return ""
}
