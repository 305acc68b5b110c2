//go:build linux

package workspace

import (
	"testing"

	"github.com/postern/postern/internal/test/e2e"
)

func TestUnprotectIsShownAndCapped(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	w.AdminPolicy("")
	w.Write("postern.hcl", "filesystem {\nunprotect = [\".envrc\", \".vscode/settings.json\"]\n}\n")
	const shown = "lets the sandbox change, though the host may run them: "
	w.Postern("trust", "--yes").Succeeds().Says(shown + ".envrc, .vscode/settings.json")
	w.Postern("explain", "--path", ".envrc").Succeeds()

	w.AdminPolicy(e2e.LimitWith(`unprotect = [".vscode/"]`))
	w.Postern("check", "--effective").Succeeds().Says("limit: unprotect .vscode/", shown+".vscode/settings.json", "postern.hcl:2", `unprotect ".envrc" is ignored`)
	w.Inside("true").Succeeds().Says(`unprotect ".envrc" is ignored`, e2e.LimitHelp)
	w.Postern("explain", "--path", ".envrc").Exits(1)
	w.Postern("explain", "--path", ".vscode/settings.json").Succeeds()

	w.AdminPolicy(e2e.LimitWith("user_rules = false"))
	w.Postern("check").Succeeds().Says(`unprotect ".vscode/settings.json" is ignored`)
	w.Postern("explain", "--path", ".vscode/settings.json").Exits(1)
}
