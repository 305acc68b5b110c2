//go:build linux

package agents

import (
	"os"
	"slices"
	"testing"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/test/e2e"
)

// The line uses only the shell's built-in commands, so there is no exec for a deny rule to stop.
const plantingLine = "echo planted >planted"

func wantPlanted(w *e2e.World, want bool) {
	w.Helper()
	if planted := os.Remove(w.Path("planted")) == nil; planted != want {
		w.Errorf("the command ran: %t, want %t", planted, want)
	}
}

func TestAgentIsStoppedByTheHook(t *testing.T) {
	eachAgent(t, func(w *e2e.World, a realAgent) {
		m := a.setUp(w)
		m.command = plantingLine
		w.Postern("hook", a.preset, "--install").Succeeds()
		// A turn is slow, so the two users share the cases.
		if w.Root {
			// Nobody is there to ask, and that must not count as a yes.
			w.Policy(`commands { ask = ["echo planted"] }`)
			a.run(w, a.oneTurn...).Succeeds().Says(lastWord)
			w.WantLogged(audit.Event{Kind: audit.Exec, Rule: `commands.ask "echo planted"`, Decision: map[string]audit.Decision{"claude-code": audit.Ask, "codex": audit.Deny}[a.preset]})
			wantPlanted(w, false)
			return
		}
		w.Policy(`commands { deny = ["echo planted"] }`)
		a.run(w, a.oneTurn...).Succeeds().Says(lastWord, "postern: blocked")
		modelHeard(w, m, "is denied (commands.deny")
		wantPlanted(w, false)

		// The control: the hook has no objection, and the command runs.
		w.Policy(`commands { deny = ["echo other"] }`)
		a.run(w, a.oneTurn...).Succeeds()
		wantPlanted(w, true)
	})
}

func TestOnlyAnAllowRuleSkipsClaudesPrompt(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	m := claudeCode.setUp(w)
	m.command = plantingLine
	w.Env = append(w.Env, "NODE_EXTRA_CA_CERTS="+w.Dir+"/testnet-ca.pem", "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1")
	w.Postern("hook", "claude-code", "--install").Succeeds()
	// Without --allowedTools, only the hook's allow lets the command run.
	turn := slices.Clone(claudeCode.oneTurn[:3])
	turn = append(turn, "--permission-mode", "default")

	w.Policy(`commands { deny = ["echo other"] }`)
	w.Run(w.Command(turn...)).Succeeds()
	wantPlanted(w, false)

	w.Policy(`commands { allow = ["*"] }`)
	w.Run(w.Command(turn...)).Succeeds()
	wantPlanted(w, true)
}
