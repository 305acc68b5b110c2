package run

import "fmt"

// agent does for the agents in use what their presets can't say in HCL, and gives every tool the user's restrictions.
func (s *session) agent() (furnishing, error) {
	home := s.privateHome()
	s.adviseOnAgent(home)
	f := furnishing{files: home.fresh}
	for _, name := range s.policy.Presets() {
		var err error
		switch name {
		case "claude-code":
			err = s.prepareClaude(home)
		case "codex":
			err = s.prepareCodex(home)
			f.read = append(f.read, s.codexSkills()...)
		case "gemini":
			err = home.seed(geminiConfig, geminiSettings)
		}
		// The agent runs without this, and what an earlier run left must not stop every later one.
		if err != nil {
			f.notes = append(f.notes, fmt.Sprintf("can't prepare the private home for %s: %q", name, err))
		}
	}
	if err := s.copyRestrictions(home, &f); err != nil {
		return f, err
	}
	err := s.carryHooks(home, &f)
	return f, err
}

const geminiConfig = ".gemini/settings.json"

// Gemini CLI has no variables for these.
const geminiSettings = `{
  "general": {"enableAutoUpdate": false, "enableAutoUpdateNotification": false},
  "privacy": {"usageStatisticsEnabled": false}
}
`
