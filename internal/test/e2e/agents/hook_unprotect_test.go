//go:build linux

package agents

import (
	"testing"

	"github.com/postern/postern/internal/test/e2e"
)

func TestHookHonoursUnprotectAndHolding(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	w.Need("git")
	w.Policy("filesystem {\nunprotect = [\".vscode/\", \"*.hcl\"]\nprotect = [\".vscode/tasks.json\"]\n}\n")
	w.Outside("git init -q && mkdir .vscode && ln -s ../.envrc .vscode/link").Succeeds()
	for _, c := range []struct{ path, outside, inside string }{
		{".vscode/settings.json", "", ""},
		{".vscode/tasks.json", "deny", "deny"},
		{".vscode/link", "deny", ""},
		{".envrc", "deny", ""},
		{"web/postern.hcl", "deny", ""},
		{".git/hooks/pre-commit", "deny", "deny"},
	} {
		hook(w, "claude-code", e2e.FileCall("Write", c.path)).Answers("claude-code", c.outside)
		w.Inside(e2e.HookScript("postern", "claude-code", e2e.FileCall("Write", c.path))).Answers("claude-code", c.inside)
	}
	w.Inside(e2e.HookScript("postern", "claude-code", e2e.FileCall("Write", ".git/hooks/pre-commit")), "--review").Succeeds().Answers("claude-code", "")
}
