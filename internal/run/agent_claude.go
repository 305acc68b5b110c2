package run

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
)

const (
	claudeState    = ".claude.json"
	claudeLogin    = ".claude/.credentials.json"
	claudeSettings = ".claude/settings.json"
	// claudeKeyTail is how much of a key Claude Code remembers it by.
	claudeKeyTail = 20
	// claudeAnswers is how many earlier answers are kept, where placeholders have no fixed ending.
	claudeAnswers = 32
)

// prepareClaude answers two questions of Claude Code's that would come back in
// each new home: how to log in, and whether to use the key. Whether to trust
// the workspace is left to the user.
func (s *session) prepareClaude(home *privateHome) error {
	placeholders := s.broker.Placeholders()
	key, subscription := placeholders["ANTHROPIC_API_KEY"], placeholders["CLAUDE_CODE_OAUTH_TOKEN"]
	if key == "" && subscription == "" {
		return nil
	}
	data, err := home.read(claudeState)
	if err != nil {
		return err
	}
	state := map[string]json.RawMessage{"hasCompletedOnboarding": json.RawMessage("true")}
	if len(data) > 0 && json.Unmarshal(data, &state) != nil || state == nil {
		return fmt.Errorf("%s is not a JSON object", claudeState)
	}
	if key != "" {
		// Someone who has logged in here did so to use the log-in, and not to be billed for the key.
		loggedIn := subscription != "" || state["primaryApiKey"] != nil || hasClaudeLogin(home)
		if state["customApiKeyResponses"], err = withAnswer(state["customApiKeyResponses"], key, !loggedIn); err != nil {
			return err
		}
	}
	if data, err = json.Marshal(state); err != nil {
		return err
	}
	return home.write(claudeState, data)
}

// withAnswer updates what Claude Code has been told about which keys to use.
func withAnswer(saved json.RawMessage, key string, use bool) (json.RawMessage, error) {
	answers := struct {
		Approved []string `json:"approved"`
		Rejected []string `json:"rejected"`
	}{[]string{}, []string{}}
	_ = json.Unmarshal(saved, &answers) // anything else counts as no answers
	tail := key[max(0, len(key)-claudeKeyTail):]
	for _, list := range []*[]string{&answers.Approved, &answers.Rejected} {
		*list = slices.DeleteFunc(*list, func(earlier string) bool { return earlier == tail })
	}
	list := &answers.Rejected
	if use {
		list = &answers.Approved
	}
	*list = append((*list)[max(0, len(*list)-claudeAnswers):], tail)
	return json.Marshal(answers)
}

func hasClaudeLogin(home *privateHome) bool {
	var saved struct {
		Login *struct{} `json:"claudeAiOauth"`
	}
	data, err := home.read(claudeLogin)
	return err == nil && json.Unmarshal(data, &saved) == nil && saved.Login != nil
}

// claudeSandboxed reports whether Claude Code will try to start its own sandbox.
func (s *session) claudeSandboxed(home *privateHome) bool {
	// A file that can't be read counts as empty: only advice depends on it.
	user, _ := home.read(claudeSettings)
	shared, _ := readSettings(s.project.Dir, claudeSettings)
	local, _ := readSettings(s.project.Dir, ".claude/settings.local.json")
	layers := [][]byte{user, shared, local}
	for i, arg := range s.args {
		if value, ok := strings.CutPrefix(arg, "--settings="); ok || i > 0 && s.args[i-1] == "--settings" {
			file, _ := readSettings(s.project.Dir, value)
			layers = append(layers, file, []byte(value))
		}
	}
	for _, layer := range slices.Backward(layers) {
		var settings struct{ Sandbox struct{ Enabled *bool } }
		if json.Unmarshal(layer, &settings) == nil && settings.Sandbox.Enabled != nil {
			return *settings.Sandbox.Enabled
		}
	}
	return false
}
