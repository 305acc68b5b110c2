//go:build linux

package e2e

import (
	"strings"
	"testing"

	"github.com/postern/postern/audit"
)

// withClaudeLogIn is a user who has a key, which the vendor does not take.
func withClaudeLogIn(w *world, scope string) (*vendor, *model) {
	a := claudeCode
	v := w.serveVendor("platform.claude.com/v1/oauth/token", "platform.claude.com/v1/oauth/token/revoke", scope)
	a.serve = func(w *world, m *model) {
		w.serveModel("model.test/", "", "", m.messages)
		v.guard("POST api.anthropic.com/v1/messages", "model.test")
		w.serveJSON("profile.test/", `{"account": {"uuid": "a", "email": "me@example.test"}, "organization": {"uuid": "o", "organization_type": "claude_max"}}`)
		v.guard("api.anthropic.com/api/oauth/profile", "profile.test")
		w.serveJSON("key.test/", `{"raw_key": "`+vendorKey+`"}`)
		v.guard("api.anthropic.com/api/oauth/claude_cli/create_api_key", "key.test")
		w.serveJSON("api.anthropic.com/api/", `{}`)
	}
	return v, a.setUp(w)
}

func withCodexLogIn(w *world) *vendor {
	a := codex
	v := w.serveVendor("auth.openai.com/oauth/token", "auth.openai.com/oauth/revoke", "openid")
	v.jwts = true
	a.serve = func(w *world, _ *model) {
		w.serveJSON("auth.openai.com/api/accounts/deviceauth/usercode", `{"device_auth_id": "d", "user_code": "U", "interval": "1"}`)
		w.serveJSON("auth.openai.com/api/accounts/deviceauth/token", `{"authorization_code": "the-code", "code_challenge": "x", "code_verifier": "y"}`)
		w.serveJSON("chatgpt.com/backend-api/wham/accounts/check", `{"default_account_id": "a", "accounts": [
			{"id": "a", "plan_type": "pro", "workspace_backend_origin": "https://chatgpt.com", "account_routing_override": "NO_CONSTRAINT"}]}`)
		w.refuseWebSocket("chatgpt.com/backend-api/codex/responses")
		// These requests are compressed with zstd, so the model answers without reading them.
		w.serveModel("responses.test/", "", "", func([]byte) ([]jsonObject, error) { return responseOf(finalMessage), nil })
		v.guard("POST chatgpt.com/backend-api/codex/responses", "responses.test")
	}
	a.setUp(w)
	return v
}

// logInByBrowser runs an agent's log-in command to its end.
func (a realAgent) logInByBrowser(w *world, command string) {
	w.Helper()
	term := w.onTerminal(w.command("sh", "-c", strings.Join(a.line(command), " ")+`; echo "ended with $?."`))
	term.signIn()
	term.await("ended with 0.")
	w.agentMetNoBlock()
	w.logged(audit.Event{Kind: audit.Token, Reason: audit.Captured})
}

// withoutKey takes away the key that setUp has given.
func (w *world) withoutKey() { w.env = w.env[:len(w.env)-1] }

// refreshesAndWorks has an agent whose token has run out complete a turn, and another in a later run.
func (a realAgent) refreshesAndWorks(w *world, v *vendor) {
	w.Helper()
	for range 2 {
		a.run(w, a.oneTurn...).succeeds().says(lastWord).omits(realPart)
		w.agentMetNoBlock()
	}
	if n := v.refreshed(); n != 1 {
		w.Errorf("got %d refreshes", n)
	}
	w.holdsNoToken()
}

func TestClaudeLogInIsCaptured(t *testing.T) {
	eachUser(t, func(w *world) {
		v, _ := withClaudeLogIn(w, "user:profile user:inference")
		v.with(func() { v.life = 1 })
		w.withoutKey()
		claudeCode.logInByBrowser(w, "claude auth login")
		claudeCode.refreshesAndWorks(w, v)
		claudeCode.run(w, "sh", "-c", "cat ~/.claude/.credentials.json").says("sk-ant-oat01-", "sk-ant-ort01-")
		claudeCode.run(w, "claude", "auth", "logout").succeeds()
		v.hasRevokedTheLogIn()
	})
}

func TestClaudeConsoleKeyIsCaptured(t *testing.T) {
	eachUser(t, func(w *world) {
		withClaudeLogIn(w, "org:create_api_key user:profile")
		w.withoutKey()
		claudeCode.logInByBrowser(w, "claude auth login --console")
		claudeCode.run(w, claudeCode.oneTurn...).succeeds().says(lastWord)
		claudeCode.run(w, "sh", "-c", "cat ~/.claude.json").says("sk-ant-api03-")
		w.holdsNoToken()
	})
}

func TestClaudeLogInBesideAKey(t *testing.T) {
	eachUser(t, func(w *world) {
		a := claudeCode
		_, m := withClaudeLogIn(w, "user:profile user:inference")
		a.run(w, "sh", "-c", a.trust+"; echo 'the-code#state' | claude auth login").succeeds()
		w.agentMetNoBlock()
		w.onTerminal(w.command(a.line(a.interactive...)...))
		w.eventually("the agent has run the command", func() bool { return m.told() != "" })
		w.modelHeard(m, "the key is in: nothing")
	})
}

func TestCodexLogInIsCaptured(t *testing.T) {
	eachUser(t, func(w *world) {
		v := withCodexLogIn(w)
		v.with(func() { v.life = -1 })
		w.withoutKey()
		codex.logInByBrowser(w, "codex login")
		codex.refreshesAndWorks(w, v)
		codex.run(w, "codex", "logout").succeeds()
		v.hasRevokedTheLogIn()
	})
}

func TestCodexLogInBesideAKey(t *testing.T) {
	eachUser(t, func(w *world) {
		withCodexLogIn(w)
		codex.run(w, "codex", "login", "--device-auth").succeeds()
		w.agentMetNoBlock()
		codex.run(w, codex.oneTurn...).succeeds().says(lastWord)
		w.agentMetNoBlock()
		w.holdsNoToken()
	})
}

// This is the control for holdsNoToken.
func TestAgentSavesItsTokensWithoutCapture(t *testing.T) {
	eachUser(t, func(w *world) {
		withClaudeLogIn(w, "user:profile user:inference")
		withCodexLogIn(w)
		w.inside("echo 'the-code#state' | claude auth login && codex login --device-auth",
			"--allow", "platform.claude.com", "--allow", "api.anthropic.com", "--allow", "auth.openai.com").succeeds()
		if found := strings.Join(w.holdingTokens(), " "); !strings.Contains(found, ".credentials.json") || !strings.Contains(found, "auth.json") {
			w.Errorf("real tokens are only in %q", found)
		}
	})
}
