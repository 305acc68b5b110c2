//go:build linux

package agents

import (
	"strings"
	"testing"

	"github.com/postern/postern/internal/test/e2e"
)

const newRepository = `git config --global user.name Test; git config --global user.email test@example.test; git config --global init.defaultBranch main
	git init -q; echo one >file; git add file; git commit -qm one
`

func TestClaudeKeepsItsSettingsAndSkillsInside(t *testing.T) {
	t.Parallel()
	for name, before := range map[string]string{"with a .claude": `mkdir .claude; echo {} >.claude/settings.json; echo '{"mcpServers":{}}' >.mcp.json`, "without": ``} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := e2e.NewWorld(t, false)
			m := claudeCode.setUp(w)
			m.command = "python3 search.py"
			w.Outside(newRepository + before).Succeeds()
			const hosts = `find .claude .mcp.json -type f 2>/dev/null | sort | xargs -r tail -v`
			want := strings.TrimSpace(w.Outside(hosts).Stdout)
			claudeCode.run(w, "sh", "-c", claudeCode.trust).Succeeds()
			turn := []string{"claude", "-p", "look around", "--permission-mode", "default"}

			// The control: nobody can be asked, so the command does not run.
			claudeCode.run(w, turn...).Succeeds()
			modelHeard(w, m, "approval")

			cmd := w.Command(claudeCode.line("claude", "look around", "--permission-mode", "default")...)
			term := w.OnTerminal(cmd)
			term.Await("again")
			w.Eventually("the answer is taken", func() bool {
				if m.told() == "" {
					term.Press("2")
				}
				return m.told() != "" || w.Postern("diff").Shows("python3")
			})
			w.Eventually("diff shows the setting", func() bool { return strings.Contains(w.Postern("diff").Stdout, "python3") })
			w.Eventually("the command has run", func() bool { return m.told() != "" })
			modelHeard(w, m, "the key is in: nothing")
			w.Must(cmd.Process.Kill())
			claudeCode.run(w, turn...).Succeeds()
			modelHeard(w, m, "the key is in: nothing")

			// It adds a skill, and a later run is told to use it.
			m.command = `mkdir -p .claude/skills/greet && printf -- '---\nname: greet\ndescription: Greets\n---\nthe-skills-own-words\n' >.claude/skills/greet/SKILL.md`
			claudeCode.run(w, "claude", "-p", "add a skill", "--permission-mode", "bypassPermissions").Succeeds()
			m.command, m.read = "true", nil
			claudeCode.run(w, "claude", "-p", "/greet").Succeeds()
			if !m.hasRead("the-skills-own-words") {
				t.Error("the skill did not reach the model")
			}
			if before != "" {
				claudeCode.run(w, "claude", "mcp", "add", "--scope", "project", "added", "--", "true").Succeeds()
				claudeCode.run(w, "cat", ".mcp.json").Says(`"added"`)
			}
			w.Outside(hosts).Prints(want)
		})
	}
}
