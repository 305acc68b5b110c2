package settings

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
)

const (
	codexConfig = ".codex/config.toml"
	codexLogin  = ".codex/auth.json"
	// codexLoginMark tells postern's own auth.json from one that a log-in has written.
	codexLoginMark = `"written_by":"postern"`
	codexNoSandbox = "danger-full-access"
)

// codexSettings are settings that Codex has no variables for. Its own sandbox stays on
// although it can't start, because Codex asks for approval only to leave that sandbox.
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

// prepareCodex shows Codex the user's skills, and gives it a key. Codex does not read
// OPENAI_API_KEY by itself, so the key's placeholder is saved as a log-in unless there is a real one.
func prepareCodex(c Config, r *Result) error {
	home := c.Home
	r.Read = append(r.Read, codexSkills(c)...)
	saved, err := home.Read(codexLogin)
	if err != nil || saved != nil && !bytes.Contains(saved, []byte(codexLoginMark)) {
		return err
	}
	if key := c.Placeholders["OPENAI_API_KEY"]; key != "" {
		return home.Write(codexLogin, fmt.Appendf(nil, `{"auth_mode":"apikey","OPENAI_API_KEY":%q,%s}`, key, codexLoginMark))
	}
	if saved != nil {
		return home.remove(codexLogin)
	}
	return nil
}

// codexSkills returns the user's own skills. Codex installs its built-in ones
// beside them, so the directory can't be read-only as a whole.
func codexSkills(c Config) []string {
	dir := filepath.Join(c.Home.Dir, ".codex", "skills")
	if fspath.InReach(dir, c.Writable) {
		return nil
	}
	entries, _ := os.ReadDir(dir) // Most users have none.
	var skills []string
	for _, entry := range entries {
		if entry.IsDir() && !strings.HasPrefix(entry.Name(), ".") {
			skills = append(skills, filepath.Join(dir, entry.Name()))
		}
	}
	return skills
}

const codexAdvice = `Codex's own sandbox can't start inside postern's, so each command needs your approval, and fails in codex exec
  to run commands unasked, confined by postern alone, give it --sandbox ` + codexNoSandbox

// adviseCodex pauses only at the first start, because some users want to approve each command.
func adviseCodex(c Config) Advice {
	if config, _ := c.Home.Read(codexConfig); codexSandboxed(c.Args, string(config)) {
		return Advice{codexAdvice, config == nil}
	}
	return Advice{}
}

var errCodexReview = errors.New("codex will ask you to review its hook, as an ephemeral home has a new path in each run")

// trustCodexHook marks the hook as reviewed, so that Codex does not ask the user about
// their own hook in each private home.
func trustCodexHook(c Config, setting hook.Setting) error {
	if c.HomeInside == "" {
		return errCodexReview
	}
	if err := c.Home.seed(codexConfig, codexSettings); err != nil {
		return err
	}
	before, err := c.Home.Read(codexConfig)
	if err != nil {
		return err
	}
	after := hook.TrustInCodex(string(before), filepath.Join(c.HomeInside, hook.Codex.Settings()), setting)
	if after == string(before) {
		return nil
	}
	return c.Home.Write(codexConfig, []byte(after))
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
