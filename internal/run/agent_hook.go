package run

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/postern/postern/internal/agent/hook"
	"github.com/postern/postern/internal/util/fspath"
	"github.com/postern/postern/internal/util/textfile"
	"github.com/postern/postern/sandbox"
)

const programInside = sandbox.BinDir + "/postern"

var errCodexReview = errors.New("codex will ask you to review its hook, as an ephemeral home has a new path in each run")

// carryHooks gives each agent the hook inside if the user has installed it
// outside. The rest of those settings stays out, as it can hold keys.
// It fails if an agent would run without its hook.
func (s *session) carryHooks(home *privateHome, f *furnishing) error {
	for _, agent := range hook.Agents() {
		outside, _ := textfile.Read(agent.UserSettings(s.project.Home), maxSettings) // most users have none
		var err error
		switch setting, installed := agent.Find(outside); {
		case installed && fspath.WithinAny(filepath.Join(home.dir, agent.Settings()), home.granted):
			// The user's own file is seen inside, and names postern by its path outside.
			var program string
			if program, err = hook.Program(); err == nil && !fspath.WithinAny(program, s.writable) {
				f.read = append(f.read, program)
			}
		case installed:
			err = addHook(home, agent, agent.Command(s.hookCommand(), setting.Flags), s.Posture)
		case slices.Contains(s.policy.Presets(), string(agent)):
			_ = dropHook(home, agent) // a hook that stays only restricts
		}
		if errors.Is(err, errCodexReview) {
			f.notes = append(f.notes, err.Error())
		} else if err != nil {
			return fmt.Errorf("can't give %s its hook in %q: %s; remove what is in its way", agent, filepath.Join(home.store, agent.Settings()), textfile.Printable(err.Error()))
		}
	}
	return nil
}

// addHook replaces a file that the sandbox has broken, or that would switch the hook off.
func addHook(home *privateHome, agent hook.Agent, command string, posture Posture) error {
	before, _ := home.read(agent.Settings())
	after, err := agent.Install(before, command)
	if before == nil || err != nil {
		var initial []byte
		if agent == hook.Gemini {
			initial = []byte(geminiSettings)
		}
		after, err = agent.Install(initial, command)
	}
	if err == nil && !bytes.Equal(before, after) {
		err = home.write(agent.Settings(), after)
	}
	if err != nil || agent != hook.Codex {
		return err
	}
	setting, _ := agent.Find(after)
	if posture == Landlock {
		return trustCodexHook(home, home.store, setting)
	}
	return trustCodexHook(home, home.dir, setting)
}

// trustCodexHook spares the user a review, in each private home, of the hook that they installed.
// seenAt is the home's path inside.
func trustCodexHook(home *privateHome, seenAt string, setting hook.Setting) error {
	if seenAt == "" {
		return errCodexReview
	}
	if err := home.seed(codexConfig, codexSettings); err != nil {
		return err
	}
	before, err := home.read(codexConfig)
	if err != nil {
		return err
	}
	after, err := hook.TrustInCodex(string(before), filepath.Join(seenAt, hook.Codex.Settings()), setting)
	if err != nil || after == string(before) {
		return err
	}
	return home.write(codexConfig, []byte(after))
}

// dropHook takes out a hook that an earlier run carried in.
func dropHook(home *privateHome, agent hook.Agent) error {
	settings, _ := home.read(agent.Settings()) // what can't be read holds no hook
	if setting, found := agent.Find(settings); !found || !isCarriedHook(setting.Command) {
		return nil
	}
	settings, err := agent.Remove(settings)
	if err != nil {
		return err
	}
	return home.write(agent.Settings(), settings)
}

// hookCommand is postern's path inside. A private home outlasts the landlock posture's own directory.
func (s *session) hookCommand() string {
	if self, err := os.Executable(); err == nil && s.Posture == Landlock {
		return self
	}
	return programInside
}

// isCarriedHook reports whether a run in either posture wrote a hook's command.
func isCarriedHook(command string) bool {
	self, err := os.Executable()
	return strings.HasPrefix(command, programInside) || err == nil && strings.HasPrefix(strings.TrimLeft(command, `'"`), self)
}
