//go:build linux

package e2e

import "testing"

func TestUnprotectIsShownAndCapped(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	w.adminPolicy("")
	w.write("postern.hcl", "filesystem {\nunprotect = [\".envrc\", \".vscode/settings.json\"]\n}\n")
	const shown = "lets the sandbox change, though the host may run them: "
	w.postern("trust", "--yes").succeeds().says(shown + ".envrc, .vscode/settings.json")
	w.postern("explain", "--path", ".envrc").succeeds()

	w.adminPolicy(limitWith(`unprotect = [".vscode/"]`))
	w.postern("check", "--effective").succeeds().says("limit: unprotect .vscode/", shown+".vscode/settings.json", "postern.hcl:2", `unprotect ".envrc" is ignored`)
	w.inside("true").succeeds().says(`unprotect ".envrc" is ignored`, limitHelp)
	w.postern("explain", "--path", ".envrc").exits(1)
	w.postern("explain", "--path", ".vscode/settings.json").succeeds()

	w.adminPolicy(limitWith("user_rules = false"))
	w.postern("check").succeeds().says(`unprotect ".vscode/settings.json" is ignored`)
	w.postern("explain", "--path", ".vscode/settings.json").exits(1)
}

func TestHookHonoursUnprotectAndHolding(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	w.need("git")
	w.policy("filesystem {\nunprotect = [\".vscode/\", \"*.hcl\"]\nprotect = [\".vscode/tasks.json\"]\n}\n")
	w.outside("git init -q && mkdir .vscode && ln -s ../.envrc .vscode/link").succeeds()
	for _, c := range []struct{ path, outside, inside string }{
		{".vscode/settings.json", "", ""},
		{".vscode/tasks.json", "deny", "deny"},
		{".vscode/link", "deny", ""},
		{".envrc", "deny", ""},
		{"web/postern.hcl", "deny", ""},
		{".git/hooks/pre-commit", "deny", "deny"},
	} {
		w.hook("claude-code", fileCall("Write", c.path)).answers("claude-code", c.outside)
		w.inside(hookScript("postern", "claude-code", fileCall("Write", c.path))).answers("claude-code", c.inside)
	}
	w.inside(hookScript("postern", "claude-code", fileCall("Write", ".git/hooks/pre-commit")), "--review").succeeds().answers("claude-code", "")
}
