//go:build linux

package e2e

import (
	"os"
	"slices"
	"testing"

	"github.com/postern/postern/audit"
)

// The line uses only the shell's built-in commands, so there is no exec for a deny rule to stop.
const plantingLine = "echo planted >planted"

func (w *world) wantPlanted(want bool) {
	w.Helper()
	if planted := os.Remove(w.path("planted")) == nil; planted != want {
		w.Errorf("the command ran: %t, want %t", planted, want)
	}
}

func TestAgentIsStoppedByTheHook(t *testing.T) {
	eachAgent(t, func(w *world, a realAgent) {
		m := a.setUp(w)
		m.command = plantingLine
		w.postern("hook", a.preset, "--install").succeeds()
		// A turn is slow, so the two users share the cases.
		if w.root {
			// Nobody is there to ask, and that must not count as a yes.
			w.policy(`commands { ask = ["echo planted"] }`)
			a.run(w, a.oneTurn...).succeeds().says(lastWord)
			w.logged(audit.Event{Kind: audit.Exec, Rule: `commands.ask "echo planted"`, Decision: map[string]audit.Decision{"claude-code": audit.Ask, "codex": audit.Deny}[a.preset]})
			w.wantPlanted(false)
			return
		}
		w.policy(`commands { deny = ["echo planted"] }`)
		a.run(w, a.oneTurn...).succeeds().says(lastWord, "postern: blocked")
		w.modelHeard(m, "is denied (commands.deny")
		w.wantPlanted(false)

		// The control: the hook has no objection, and the command runs.
		w.policy(`commands { deny = ["echo other"] }`)
		a.run(w, a.oneTurn...).succeeds()
		w.wantPlanted(true)
	})
}

func TestOnlyAnAllowRuleSkipsClaudesPrompt(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	m := claudeCode.setUp(w)
	m.command = plantingLine
	w.env = append(w.env, "NODE_EXTRA_CA_CERTS="+w.dir+"/testnet-ca.pem", "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1")
	w.postern("hook", "claude-code", "--install").succeeds()
	// Without --allowedTools, only the hook's allow lets the command run.
	turn := slices.Clone(claudeCode.oneTurn[:3])
	turn = append(turn, "--permission-mode", "default")

	w.policy(`commands { deny = ["echo other"] }`)
	w.run(w.command(turn...)).succeeds()
	w.wantPlanted(false)

	w.policy(`commands { allow = ["*"] }`)
	w.run(w.command(turn...)).succeeds()
	w.wantPlanted(true)
}
