package preset

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/postern/postern/policy"
)

// agentCases has, for each preset, what it must allow with a key added (k),
// allow with no key but at most a log-in's token (+), and refuse (-).
var agentCases = map[string]string{
	"anthropic-api": `
		k POST https://api.anthropic.com/v1/messages?beta=true
		k POST https://api.anthropic.com/v1/messages/count_tokens
		k GET https://api.anthropic.com/v1/models
		- POST https://api.anthropic.com/v1/files
		- POST https://api.anthropic.com/v1/messages/batches
		- POST https://api.anthropic.com/v1/models/../files
		- POST https://api.anthropic.com/v1/organizations/api_keys/1
		- POST http://api.anthropic.com/v1/messages`,
	"openai-api": `
		k POST https://api.openai.com/v1/responses
		k GET https://api.openai.com/v1/responses
		k POST https://api.openai.com/v1/chat/completions
		k GET https://api.openai.com/v1/responses/resp_1
		k GET https://api.openai.com/v1/responses/resp_1/input_items
		k POST https://api.openai.com/v1/responses/resp_1/cancel
		k POST https://api.openai.com/v1/embeddings
		- DELETE https://api.openai.com/v1/responses/resp_1
		- POST https://api.openai.com/v1/responses/../files
		- POST https://api.openai.com/v1/uploads
		- POST https://api.openai.com/v1/files
		- POST https://api.openai.com/v1/organization/admin_api_keys
		- POST https://api.openai.com/v1/realtime/client_secrets`,
	"gemini-api": `
		k POST https://generativelanguage.googleapis.com/v1beta/models/gemini-pro:streamGenerateContent?alt=sse
		k GET https://generativelanguage.googleapis.com/v1/models
		k POST https://generativelanguage.googleapis.com/v1beta/models/gemini-embedding-001:batchEmbedContents
		- POST https://generativelanguage.googleapis.com/upload/v1beta/files
		- POST https://generativelanguage.googleapis.com/v1alpha/auth_tokens`,
	"openrouter-api": `
		k POST https://openrouter.ai/api/v1/chat/completions
		k POST https://openrouter.ai/api/v1/embeddings
		k POST https://openrouter.ai/api/v1/responses
		k GET https://openrouter.ai/api/v1/key
		- POST https://openrouter.ai/api/v1/keys
		- POST https://openrouter.ai/api/v1/auth/keys`,
	"claude-code": `
		k POST https://api.anthropic.com/v1/messages
		k GET https://api.anthropic.com/api/claude_code/policy_limits
		+ GET https://api.anthropic.com/api/web/domain_info?domain=example.com
		+ GET https://platform.claude.com/v1/oauth/hello
		+ POST https://platform.claude.com/v1/oauth/token
		+ POST https://api.anthropic.com/api/oauth/claude_cli/create_api_key
		k POST https://api.anthropic.com/api/oauth/validate
		+ GET https://api.anthropic.com/api/directory/plugins
		+ GET https://downloads.claude.ai/model-catalog/v1/catalog.json
		- GET https://downloads.claude.ai/claude-code-releases/latest
		- PUT https://storage.googleapis.com/claude-code-dist-86c565f3-f756-42ad-8dfa-d59b1c096819/plugin-stats/x
		- GET https://storage.googleapis.com/claude-code-dist-86c565f3-f756-42ad-8dfa-d59b1c096819/plugin-stats/..%2f..%2fanyone
		- POST https://api.anthropic.com/api/artifacts/mcp
		- POST https://api.anthropic.com/api/oauth/file_upload
		- POST https://api.anthropic.com/api/claude_code_shared_session_transcripts
		- POST https://api.anthropic.com/api/event_logging/v2/batch
		- GET https://claude.ai/
		- GET https://mcp-proxy.anthropic.com/`,
	"chatgpt": `
		+ POST https://chatgpt.com/backend-api/codex/responses
		+ POST https://auth.openai.com/oauth/revoke
		- POST http://auth.openai.com/oauth/token
		- POST https://chatgpt.com/oauth/token
		- GET https://chatgpt.com/backend-api/wham/usage
		- POST https://api.openai.com/v1/responses`,
	"codex": `
		k POST https://api.openai.com/v1/responses
		k GET https://chatgpt.com/backend-api/codex/models
		+ POST https://chatgpt.com/backend-api/codex/responses
		+ POST https://auth.openai.com/api/accounts/deviceauth/usercode
		+ POST https://auth.openai.com/oauth/token
		+ GET https://raw.githubusercontent.com/openai/codex/main/announcement_tip.toml
		k POST https://api.openai.com/v1/alpha/search
		k POST https://api.openai.com/v1/images/edits
		+ POST https://chatgpt.com/backend-api/codex/images/edits
		- POST https://chatgpt.com/backend-api/wham/security-setup
		- POST https://chatgpt.com/backend-api/files
		- POST https://chatgpt.com/backend-api/wham/tasks
		- GET https://chatgpt.com/backend-api/conversations
		- POST https://ab.chatgpt.com/otlp/v1/metrics`,
	"gemini": `
		k POST https://generativelanguage.googleapis.com/v1beta/models/gemini-pro:generateContent
		+ POST https://oauth2.googleapis.com/token
		+ GET https://www.googleapis.com/oauth2/v2/userinfo
		+ POST https://cloudcode-pa.googleapis.com/v1internal:streamGenerateContent
		- POST https://www.googleapis.com/upload/drive/v3/files
		- POST https://play.googleapis.com/log`,
	"copilot": `
		k POST https://api.githubcopilot.com/chat/completions
		k POST https://api.business.githubcopilot.com/responses
		k POST https://api.individual.githubcopilot.com/mcp/readonly
		k GET https://api.github.com/copilot_internal/user
		+ POST https://github.com/login/device/code
		k POST https://api.individual.githubcopilot.com/auto
		k GET https://api.business.githubcopilot.com/agents/swe/custom-agents/o/r
		- POST https://api.business.githubcopilot.com/agents/swe/custom-agents/o/r
		- POST https://api.business.githubcopilot.com/agents/sessions
		- POST https://api.individual.githubcopilot.com/mcp
		- POST https://telemetry.individual.githubcopilot.com/telemetry
		- GET https://api.github.com/copilot_internal/v2/token
		- POST https://api.github.com/user/keys
		- POST https://api.github.com/gists
		- POST https://github.com/o/r.git/git-receive-pack`,
	"aider": `
		k POST https://api.anthropic.com/v1/messages
		k POST https://api.openai.com/v1/chat/completions
		k POST https://openrouter.ai/api/v1/chat/completions
		+ POST https://openrouter.ai/api/v1/auth/keys
		+ GET https://raw.githubusercontent.com/BerriAI/litellm/main/model_prices_and_context_window.json
		- POST https://us.i.posthog.com/batch/`,
	"opencode": `
		k POST https://api.anthropic.com/v1/messages
		k POST https://opencode.ai/zen/v1/chat/completions
		+ GET https://models.opencode.ai/api.json
		+ POST https://chatgpt.com/backend-api/codex/responses
		+ GET https://github.com/BurntSushi/ripgrep/releases/download/15.1.0/ripgrep.tar.gz
		- POST https://opencode.ai/api/share
		- POST https://api.opencode.ai/share_create`,
	"cursor": `
		k POST https://api2.cursor.sh/auth/exchange_user_api_key
		+ GET https://api2.cursor.sh/auth/poll
		+ POST https://agentn.global.api5.cursor.sh/agent.v1.AgentService/Run
		- POST https://api.cursor.com/v0/agents`,
}

// noAgentNeeds are places where anyone can receive data.
const noAgentNeeds = `
	- GET https://storage.googleapis.com/anyone/x
	- GET https://raw.githubusercontent.com/anyone/r/main/x
	- GET https://github.com/anyone/r`

var agentKeys = []string{
	"ANTHROPIC_API_KEY=k", "CLAUDE_CODE_OAUTH_TOKEN=k", "OPENAI_API_KEY=k", "CODEX_API_KEY=k", "GEMINI_API_KEY=k",
	"OPENROUTER_API_KEY=k", "COPILOT_GITHUB_TOKEN=k", "OPENCODE_API_KEY=k", "CURSOR_API_KEY=k",
}

func loadAgents(t *testing.T, env []string, names ...string) *policy.Policy {
	t.Helper()
	pol, err := policy.Load(policy.Config{Use: names, Preset: Finder{}.Find, Environ: env, Home: t.TempDir()})
	if err != nil {
		t.Fatal(err)
	}
	return pol
}

// checkAgentCases checks the cases whose sign is in signs.
func checkAgentCases(t *testing.T, pol *policy.Policy, cases, signs string, hasKeys bool) {
	t.Helper()
	for line := range strings.Lines(strings.TrimSpace(cases)) {
		sign, request, _ := strings.Cut(strings.TrimSpace(line), " ")
		q, err := policy.ParseRequest(request)
		if err != nil {
			t.Fatal(err)
		}
		d := pol.Explain(q)
		d.Credentials = slices.DeleteFunc(d.Credentials, func(c *policy.Credential) bool { return c.Capture != nil })
		if strings.Contains(signs, sign) && ((d.Verdict == policy.Allow) != (sign != "-") || (len(d.Credentials) > 0) != (hasKeys && sign == "k")) {
			t.Errorf("%s gets %s with %d credentials: %s", request, d.Verdict, len(d.Credentials), d.Message)
		}
	}
}

func TestAgentsReachTheirModelsAndLittleElse(t *testing.T) {
	for _, e := range List() {
		if e.Kind != Agents {
			continue
		}
		t.Run(e.Name, func(t *testing.T) {
			if text, _ := (Finder{}).Find(e.Name, nil); !strings.Contains(text, "\n# Facts: https://") || agentCases[e.Name] == "" {
				t.Fatal("an agent needs the page that its facts come from, and cases here")
			}
			// A log-in needs all that a key does.
			for _, env := range [][]string{agentKeys, nil} {
				pol := loadAgents(t, env, e.Name)
				if report := pol.Check(); len(report.Warnings) > 0 || report.Tests > 0 {
					t.Errorf("check gives %+v", report)
				}
				checkAgentCases(t, pol, agentCases[e.Name]+noAgentNeeds, "k+-", env != nil)
			}
		})
	}
}

func TestAgentsCanShareAPolicy(t *testing.T) {
	pol := loadAgents(t, agentKeys, slices.Collect(maps.Keys(agentCases))...)
	for _, cases := range agentCases {
		checkAgentCases(t, pol, cases, "k+", true)
	}
}

// Copilot's log-in shares its hosts with git and gh.
func TestOnlyCopilotsLogInPassesAnotherAccountsKey(t *testing.T) {
	for _, c := range loadAgents(t, agentKeys, slices.Collect(maps.Keys(agentCases))...).Credentials() {
		if passes := c.Foreign == policy.PassForeign; passes != (c.Name == "copilot/login") {
			t.Errorf("%s has foreign = %q", c.Name, c.Foreign)
		}
	}
}
