//go:build linux

package e2e

import (
	"encoding/json"
	"fmt"
	"strings"

	"github.com/postern/postern/internal/explain"
)

func ToolCall(tool string, input JSONObject) string {
	data, _ := json.Marshal(JSONObject{"tool_name": tool, "tool_input": input})
	return string(data)
}

func FileCall(tool, path string) string { return ToolCall(tool, JSONObject{"file_path": path}) }

// HookScript sends a request to the hook.
func HookScript(program, arguments, request string) string {
	return fmt.Sprintf("printf %%s %s | %s hook %s", explain.ShellQuote(request), program, arguments)
}

// Answers reads the reply where that agent looks for it. No objection is "".
func (r Result) Answers(agent, want string) Result {
	r.Helper()
	var reply struct {
		HookSpecificOutput   struct{ HookEventName, PermissionDecision string }
		Decision, Permission string
	}
	if strings.TrimSpace(r.Stdout) != "" {
		r.Check(json.NewDecoder(strings.NewReader(r.Stdout)).Decode(&reply) == nil, "JSON")
	}
	got := map[string]string{"gemini": reply.Decision, "cursor": reply.Permission}[agent]
	if (agent == "claude-code" || agent == "codex") && reply.HookSpecificOutput.HookEventName == "PreToolUse" {
		got = reply.HookSpecificOutput.PermissionDecision
	}
	return r.Check(got == want, fmt.Sprintf("the answer %q for %s", want, agent))
}
