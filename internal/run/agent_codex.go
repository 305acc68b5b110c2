package run

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

const (
	codexConfig = ".codex/config.toml"
	codexLogin  = ".codex/auth.json"
	// codexLoginMark tells postern's own auth.json from one that a log-in has written.
	codexLoginMark = `"written_by":"postern"`
	codexNoSandbox = "danger-full-access"
)

// Codex has no variables for these. Its sandbox stays on although it can't
// start, because Codex asks for approval only to leave it.
const codexSettings = `# postern wrote this file. From now on it only adds your own restrictions.
check_for_update_on_startup = false
developer_instructions = """
You run inside postern, where your own command sandbox can't start. Unless that sandbox is off, \
every command fails with a bwrap error, so ask for escalated permissions for each one. \
If you can't, tell the user to start Codex with --sandbox danger-full-access."""

[analytics]
enabled = false

[features]
apps = false
plugins = false
# A server in the home would be shared by runs that have different policies.
daemon_auto_start = false
`

// prepareCodex gives Codex its settings, and the key's placeholder where no
// log-in is saved: Codex doesn't read OPENAI_API_KEY by itself.
func (s *session) prepareCodex(home *privateHome) error {
	if err := home.seed(codexConfig, codexSettings); err != nil {
		return err
	}
	saved, err := home.read(codexLogin)
	if err != nil || saved != nil && !bytes.Contains(saved, []byte(codexLoginMark)) {
		return err
	}
	if key := s.broker.Placeholders()["OPENAI_API_KEY"]; key != "" {
		return home.write(codexLogin, fmt.Appendf(nil, `{"auth_mode":"apikey","OPENAI_API_KEY":%q,%s}`, key, codexLoginMark))
	}
	if saved != nil {
		return home.remove(codexLogin)
	}
	return nil
}

// codexSkills returns the user's own skills. Codex installs its built-in ones
// beside them, so the directory can't be read-only as a whole.
func (s *session) codexSkills() []string {
	dir := filepath.Join(s.project.Home, ".codex", "skills")
	if inReach(dir, s.writable) {
		return nil
	}
	entries, _ := os.ReadDir(dir) // most users have none
	var skills []string
	for _, entry := range entries {
		if entry.IsDir() && !strings.HasPrefix(entry.Name(), ".") {
			skills = append(skills, filepath.Join(dir, entry.Name()))
		}
	}
	return skills
}

// codexSandboxed reports whether Codex will try to start its own sandbox.
func codexSandboxed(args []string, config string) bool {
	off := func(word string) bool {
		return strings.Contains(word, codexNoSandbox) || word == "--yolo" || word == "--dangerously-bypass-approvals-and-sandbox"
	}
	for line := range strings.Lines(config) {
		if strings.HasPrefix(line, "sandbox_mode") && off(line) {
			return false
		}
	}
	return !slices.ContainsFunc(args, off)
}
