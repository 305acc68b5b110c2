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
		wantAnswer(hook(w, "claude-code", fileCall("Write", c.path)), "claude-code", c.outside)
		wantAnswer(w.Inside(hookScript("postern", "claude-code", fileCall("Write", c.path))), "claude-code", c.inside)
	}
	wantAnswer(w.Inside(hookScript("postern", "claude-code", fileCall("Write", ".git/hooks/pre-commit")), "--review").Succeeds(), "claude-code", "")
}
