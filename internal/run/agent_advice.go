package run

import (
	"fmt"
	"os"
	"slices"
	"time"

	"golang.org/x/term"

	"github.com/postern/postern/internal/rules/preset"
	"github.com/postern/postern/policy"
)

// readingTime is how long advice stays in view before an agent may take the screen.
const readingTime = 3 * time.Second

const (
	presetAdvice = `no rule lets this agent reach its model
  to allow it: add --use %s, or put use = [%[1]q] in the policy`
	claudeAdvice = `Claude Code's settings enable its own sandbox, which can't start inside postern's
  to run commands confined by postern alone, give it --settings '{"sandbox":{"enabled":false}}'`
	codexAdvice = `Codex's own sandbox can't start inside postern's, so each command needs your approval, and fails in codex exec
  to run commands unasked, confined by postern alone, give it --sandbox ` + codexNoSandbox
)

// modelHosts are where the agent of each preset finds its models.
var modelHosts = map[string][]string{
	"claude-code": {"api.anthropic.com"},
	"codex":       {"api.openai.com", "chatgpt.com"},
	"gemini":      {"generativelanguage.googleapis.com", "cloudcode-pa.googleapis.com"},
	"copilot":     {"api.githubcopilot.com", "api.individual.githubcopilot.com", "api.business.githubcopilot.com", "api.enterprise.githubcopilot.com"},
	"aider":       {"api.anthropic.com", "api.openai.com", "generativelanguage.googleapis.com", "openrouter.ai"},
	"opencode":    {"api.anthropic.com", "api.openai.com", "generativelanguage.googleapis.com", "openrouter.ai", "opencode.ai", "chatgpt.com"},
	"cursor":      {"api2.cursor.sh"},
}

// adviseOnAgent says why the agent that is about to start won't work as it does outside.
func (s *session) adviseOnAgent(home *privateHome) {
	name, ok := preset.ForCommand(s.args)
	switch {
	case !ok || s.Quiet:
	case !slices.Contains(s.policy.Presets(), name) && !slices.ContainsFunc(modelHosts[name], s.mayReach):
		advise(fmt.Sprintf(presetAdvice, name), true)
	case name == "claude-code" && s.claudeSandboxed(home):
		advise(claudeAdvice, true)
	case name == "codex":
		// Approving each command is a way to work, so only the first start waits.
		if config, _ := home.read(codexConfig); codexSandboxed(s.args, string(config)) {
			advise(codexAdvice, config == nil)
		}
	}
}

// advise writes at once. A notice would be held back, or drawn over before anyone could read it.
func advise(text string, wait bool) {
	fmt.Fprintf(os.Stderr, "postern: %s\n", text)
	if wait && term.IsTerminal(int(os.Stderr.Fd())) {
		time.Sleep(readingTime)
	}
}

func (s *session) mayReach(name string) bool {
	host, err := policy.ParseHost(name)
	return err == nil && s.policy.DecideName(host).Verdict != policy.Deny
}
