//go:build linux

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

const modelKey = "made-up-model-key-7f3a91"

// searchForKey prints where modelKey can be found. It holds the key only in two halves.
var searchForKey = fmt.Sprintf(`import glob, os
key = b"%s" + b"%s"
places = {
    "environments": glob.glob("/proc/[0-9]*/environ"),
    "arguments": glob.glob("/proc/[0-9]*/cmdline"),
    "files": [os.path.join(d, f) for top in (os.environ["HOME"], "/tmp", "/run") for d, _, files in os.walk(top) for f in files],
}
def holds(path):
    try:
        return os.path.isfile(path) and key in open(path, "rb").read()
    except OSError:
        return False
print("the key is in:", " ".join(name for name, paths in places.items() if any(map(holds, paths))) or "nothing")
`, modelKey[:10], modelKey[10:])

// A realAgent is a vendor's own CLI, and how to stand in for the vendor.
type realAgent struct {
	preset, keyVariable string
	oneTurn             []string // runs a turn, with leave to use the shell
	serve               func(*world, *model)
	// trust is a script that says, in the private home, that the workspace is trusted.
	trust       string
	interactive []string
}

var (
	claudeCode = realAgent{
		preset: "claude-code", keyVariable: "ANTHROPIC_API_KEY",
		oneTurn: []string{"claude", "-p", "look around", "--allowedTools", "Bash"},
		serve: func(w *world, m *model) {
			w.serveModel("POST api.anthropic.com/v1/messages", "X-Api-Key", modelKey, m.messages)
			w.serveJSON("api.anthropic.com/api/", `{}`)
		},
		trust:       `echo "{\"projects\": {\"$PWD\": {\"hasTrustDialogAccepted\": true}}}" >~/.claude.json`,
		interactive: []string{"claude", "look around", "--permission-mode", "default", "--allowedTools", "Bash"},
	}
	codex = realAgent{
		preset: "codex", keyVariable: "OPENAI_API_KEY",
		oneTurn: []string{"codex", "exec", "--skip-git-repo-check", "--sandbox", "danger-full-access", "look around"},
		serve: func(w *world, m *model) {
			w.serveModel("POST api.openai.com/v1/responses", "Authorization", "Bearer "+modelKey, m.responses)
			w.refuseWebSocket("api.openai.com/v1/responses")
		},
		trust:       `printf '[projects."%s"]\ntrust_level = "trusted"\n' "$PWD" >>~/.codex/config.toml`,
		interactive: []string{"codex", "--sandbox", "danger-full-access", "look around"},
	}
)

// setUp gives the user a key, and the vendor a model that runs searchForKey.
func (a realAgent) setUp(w *world) *model {
	w.need(a.oneTurn[0])
	w.write("search.py", searchForKey)
	w.env = append(w.env, a.keyVariable+"="+modelKey)
	m := &model{command: "python3 search.py"}
	a.serve(w, m)
	return m
}

// line is the command line that runs a command with the agent's preset.
func (a realAgent) line(args ...string) []string {
	return slices.Concat([]string{binary(), "run", "--use", a.preset, "--"}, args)
}

func (a realAgent) run(w *world, args ...string) result {
	w.Helper()
	return w.run(w.command(a.line(args...)...))
}

func eachAgent(t *testing.T, test func(*world, realAgent)) {
	t.Parallel()
	for _, a := range []realAgent{claudeCode, codex} {
		t.Run(a.preset, func(t *testing.T) { eachUser(t, func(w *world) { test(w, a) }) })
	}
}

func (w *world) modelHeard(m *model, text string) {
	w.Helper()
	if told := m.told(); !strings.Contains(told, text) {
		w.Errorf("the model was told %q, want %q", told, text)
	}
	m.tell("")
}

func (w *world) agentMetNoBlock() {
	w.Helper()
	for _, e := range w.events() {
		if e.Blocked() {
			w.Errorf("blocked %s %s%s: %s", e.Method, e.Host, e.Path, e.Message)
		}
	}
}

func TestAgentCompletesATurnWithoutTheKey(t *testing.T) {
	eachAgent(t, func(w *world, a realAgent) {
		m := a.setUp(w)
		a.run(w, a.oneTurn...).succeeds().says(lastWord).omits(modelKey, "postern: ")
		w.modelHeard(m, "the key is in: nothing")
		w.agentMetNoBlock()

		// The control: where the key is let in, the search finds it.
		w.policy(fmt.Sprintf(`environment { pass = [%q] }`, a.keyVariable))
		w.inside(fmt.Sprintf(`echo $%s >~/saved; python3 search.py $%[1]s`, a.keyVariable)).prints("the key is in: environments arguments files")
	})
}

func TestAgentStartsAtATerminalWithoutAskingForAKey(t *testing.T) {
	eachAgent(t, func(w *world, a realAgent) {
		m := a.setUp(w)
		a.run(w, "sh", "-c", a.trust).succeeds()
		w.onTerminal(w.command(a.line(a.interactive...)...))
		w.eventually("the agent has run the command", func() bool { return m.told() != "" })
		w.modelHeard(m, "the key is in: nothing")
	})
}

func TestCodexOwnSandbox(t *testing.T) {
	eachUser(t, func(w *world) {
		m := codex.setUp(w)
		codex.run(w, "codex", "exec", "--skip-git-repo-check", "look around").
			says("postern: Codex's own sandbox can't start", "--sandbox danger-full-access")
		w.modelHeard(m, "bwrap: ")

		// The setting counts as the flag does, and postern leaves it there.
		codex.run(w, "sed", "-i", `1i sandbox_mode = "danger-full-access"`, w.path("~/.codex/config.toml")).succeeds()
		codex.run(w, "codex", "exec", "--skip-git-repo-check", "look around").succeeds().omits("postern: ")
		w.modelHeard(m, "the key is in: nothing")
	})
}

func TestClaudeOwnSandbox(t *testing.T) {
	eachUser(t, func(w *world) {
		w.need("bwrap", "socat")
		m := claudeCode.setUp(w)
		const off = `{"sandbox":{"enabled":false}}`
		w.write(".claude/settings.json", `{"sandbox": {"enabled": true}}`)
		claudeCode.run(w, claudeCode.oneTurn...).says("postern: Claude Code's settings enable its own sandbox", off)
		if w.root {
			// As root it sees beforehand that bubblewrap would fail, and goes on without it.
			w.modelHeard(m, "the key is in: nothing")
		} else {
			w.modelHeard(m, "bwrap: ")
		}

		claudeCode.run(w, slices.Concat(claudeCode.oneTurn, []string{"--settings", off})...).succeeds().omits("postern: ")
		w.modelHeard(m, "the key is in: nothing")
	})
}
