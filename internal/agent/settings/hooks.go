package settings

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/postern/postern/internal/agent/hook"
	"github.com/postern/postern/internal/util/fspath"
	"github.com/postern/postern/internal/util/textfile"
	"github.com/postern/postern/sandbox"
)

// copyHooks installs postern's hook in the private home of each agent that has it outside,
// with or without the agent's preset.
func copyHooks(c Config, r *Result) error {
	for _, agent := range hook.Agents() {
		outside, _ := textfile.Read(agent.UserSettings(c.Home.Dir), maxSettings) // Most users have none.
		var err error
		switch setting, installed := agent.Find(outside); {
		case installed && c.Home.isGranted(agent.Settings()):
			// The sandbox sees the user's own file, which names postern by its path outside.
			var program string
			if program, err = hook.Program(); err == nil && !fspath.WithinAny(program, c.Writable) {
				r.Read = append(r.Read, program)
			}
		case installed:
			err = addHook(c, agent, agent.Command(c.HookProgram, setting.Flags))
		case slices.Contains(c.Presets, string(agent)):
			_ = removeHook(c.Home, agent) // A hook that stays behind can only restrict.
		}
		if errors.Is(err, errCodexReview) {
			r.Warnings = append(r.Warnings, err.Error())
		} else if err != nil {
			return fmt.Errorf("can't give %s its hook in %s", agent, c.Home.obstacle(agent.Settings(), err))
		}
	}
	return nil
}

// addHook installs the hook. It starts the file afresh if the sandbox has broken it.
func addHook(c Config, agent hook.Agent, command string) error {
	before, _ := c.Home.Read(agent.Settings())
	after, err := agent.Install(before, command)
	if err != nil {
		after, err = agent.Install(nil, command)
	}
	if err == nil && !bytes.Equal(before, after) {
		err = c.Home.Write(agent.Settings(), after)
	}
	if trust := agentFor(string(agent)).trustHook; err == nil && trust != nil {
		setting, _ := agent.Find(after)
		return trust(c, setting)
	}
	return err
}

// removeHook takes out a hook that an earlier run installed.
func removeHook(home *Home, agent hook.Agent) error {
	text, _ := home.Read(agent.Settings()) // A file that can't be read has no hook.
	if setting, found := agent.Find(text); !found || !isOwnHook(setting.Command) {
		return nil
	}
	text, err := agent.Remove(text)
	if err != nil {
		return err
	}
	return home.Write(agent.Settings(), text)
}

// isOwnHook reports whether a run, in either posture, wrote a hook's command.
func isOwnHook(command string) bool {
	self, err := os.Executable()
	return strings.HasPrefix(command, sandbox.BinDir+"/postern") || err == nil && strings.HasPrefix(strings.TrimLeft(command, `'"`), self)
}
