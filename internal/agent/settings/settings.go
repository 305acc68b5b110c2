// Package settings prepares the sandbox's private home for coding agents. It does what their presets
// can't say in HCL: it carries in the user's settings without their secrets, shows the scripts and
// plugins that those name, and copies in the restrictions that the user has set for their tools.
//
// To support a new agent that has a preset, add a row to the agents table, and describe its files in
// directories.go. If the agent needs code, add a file with the functions for that row, as claude.go does.
package settings

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/postern/postern/internal/agent/hook"
	"github.com/postern/postern/internal/format/restriction"
	"github.com/postern/postern/internal/rules/preset"
	"github.com/postern/postern/internal/workspace/project"
	"github.com/postern/postern/policy"
)

// Config describes a run.
type Config struct {
	Home         *Home
	HomeInside   string              // HomeInside is the home's real path inside, or "" if that differs in each run.
	Dir          string              // Dir is the command's working directory.
	Args         []string            // Args is the command.
	Presets      []string            // Presets are the presets that the policy uses.
	Placeholders map[string]string   // Placeholders are the credentials' variables.
	Writable     []string            // Writable are the host's paths that the sandbox can change.
	Environ      []string            // Environ is the user's environment.
	HookProgram  string              // HookProgram is the path at which a hook finds postern inside.
	Mask         func(string) string // Mask removes secrets from text that is copied in.
	ToolSettings restriction.Files   // ToolSettings go into the package managers' files along with the restrictions.
	Project      *project.Project
	Hidden       []string // Hidden are the host's paths that the sandbox must not read.
	Protected    []string // Protected are the paths within Writable that it must not change.
	Reserved     []string // Reserved are the variables that the run sets, or keeps out.
	Policy       *policy.Policy
	MayReach     func(host string) bool // MayReach reports whether the policy allows a host.
	Nested       bool                   // Nested says that an agent's own sandbox can start inside.
}

// hasMounts reports whether the sandbox can put one file in place of another, which the landlock posture can't.
func (c Config) hasMounts() bool { return c.HomeInside == c.Home.Dir }

// A Result is what the sandbox needs besides the files that Prepare has written to the home.
type Result struct {
	Read     []string          // Read are host paths to show read-only.
	Hide     []string          // Hide are paths below those, or below a preset's, that stay out of view.
	Withheld []string          // Withheld are paths that a preset grants, but that are not this agent's.
	Links    map[string]string // Links are symbolic links, by their paths from the home.
	Files    map[string][]byte // Files cover the system's own.
	Env      map[string]string
	Notes    []string // Notes are shown to the user before the command starts.
	Warnings []string // Warnings are notes of a weaker boundary.
	Once     []string // Once are notes that the user needs to see only once.
}

// An agent is what postern knows about the settings of one coding agent. Only preset is required.
type agent struct {
	preset       string
	modelHosts   []string  // where it finds its models
	directory    directory // its settings
	prepare      func(Config, *Result) error
	advise       func(Config) Advice
	trustHook    func(Config, hook.Setting) error // called after the hook is installed
	tempVariable string                           // moves its temporary files, if it ignores TMPDIR
	browserEnv   map[string]string                // makes it try a browser for a sign-in
	clipboardEnv map[string]string                // makes it look for xclip
}

var agents = []agent{
	{preset: "claude-code", modelHosts: []string{"api.anthropic.com"}, directory: claudeDirectory, prepare: prepareClaude, advise: adviseClaude, tempVariable: "CLAUDE_CODE_TMPDIR"},
	{
		preset: "codex", modelHosts: []string{"api.openai.com", "chatgpt.com"}, directory: codexDirectory,
		prepare: prepareCodex, advise: adviseCodex, trustHook: trustCodexHook,
	},
	{
		preset: "gemini", modelHosts: []string{"generativelanguage.googleapis.com", "cloudcode-pa.googleapis.com"},
		directory: geminiDirectory,
		// Gemini CLI wants a display before it tries a browser. No other program still reads this variable.
		browserEnv:   map[string]string{"MIR_SOCKET": "none"},
		clipboardEnv: map[string]string{"XDG_SESSION_TYPE": "x11"},
	},
	{preset: "copilot", directory: copilotDirectory, modelHosts: []string{"api.githubcopilot.com", "api.individual.githubcopilot.com", "api.business.githubcopilot.com", "api.enterprise.githubcopilot.com"}},
	{preset: "aider", modelHosts: []string{"api.anthropic.com", "api.openai.com", "generativelanguage.googleapis.com", "openrouter.ai"}},
	{preset: "opencode", directory: opencodeDirectory, prepare: prepareOpencode, modelHosts: []string{"api.anthropic.com", "api.openai.com", "generativelanguage.googleapis.com", "openrouter.ai", "opencode.ai", "chatgpt.com"}},
	{preset: "cursor", directory: cursorDirectory, modelHosts: []string{"api2.cursor.sh"}},
}

// agentFor returns the row of a preset, or an empty one if the preset is not an agent's.
func agentFor(name string) agent {
	if i := slices.IndexFunc(agents, func(a agent) bool { return a.preset == name }); i >= 0 {
		return agents[i]
	}
	return agent{}
}

// Prepare writes the settings of the agents whose presets are in use. It fails only if a
// tool would otherwise run without the user's restrictions, or an agent without its hook.
func Prepare(c Config) (r Result, err error) {
	lock, err := lockHome(c.Project.State())
	if err != nil {
		return r, err
	}
	defer lock.Close()
	r.Links, r.Files = map[string]string{}, map[string][]byte{}
	for _, name := range c.Presets {
		a := agentFor(name)
		if a.directory.name != "" {
			if err := withRecord(c.Project.State(), name, func(record *agentRecord) error { return carry(c, a, &r, record) }); err != nil {
				return r, err
			}
		}
		// The agent runs without this, and a file that one run has broken must not stop all later ones.
		if a.prepare != nil {
			if err := a.prepare(c, &r); err != nil {
				r.Notes = append(r.Notes, cantPrepare(name, err))
			}
		}
	}
	if r.Env, err = copyRestrictions(c); err == nil {
		err = cmp.Or(prepareCodexSandbox(c), copyHooks(c, &r))
		explainBlocks(c, &r)
	}
	return r, err
}

func cantPrepare(preset string, err error) string {
	return fmt.Sprintf("can't prepare the private home for %s: %q", preset, err)
}

// SetTempDir adds to env the variables that send temporary files to dir, for the agents that ignore TMPDIR.
func SetTempDir(env map[string]string, presets []string, dir string) {
	for _, name := range presets {
		if variable := agentFor(name).tempVariable; variable != "" {
			env[variable] = dir
		}
	}
}

// EnableBrowser adds to env the variables that agents need before they try a browser for a sign-in.
func EnableBrowser(env map[string]string, presets []string) {
	for _, name := range presets {
		maps.Copy(env, agentFor(name).browserEnv)
	}
}

// EnableClipboard adds to env the variables that agents need before they try to paste an image.
func EnableClipboard(env map[string]string, presets []string) {
	for _, name := range presets {
		maps.Copy(env, agentFor(name).clipboardEnv)
	}
}

// Advice tells the user why an agent won't work as it does outside the sandbox.
type Advice struct {
	Text  string // Text is empty if there is nothing to say.
	Pause bool   // Pause asks for time to read it before the agent takes over the screen.
}

// Advise returns advice on the agent that c.Args starts. Call it before Prepare.
func Advise(c Config) Advice {
	name, ok := preset.ForCommand(c.Args)
	a := agentFor(name)
	if ok && !slices.Contains(c.Presets, name) && !slices.ContainsFunc(a.modelHosts, c.MayReach) {
		return Advice{fmt.Sprintf("no rule lets this agent reach its model\n  to allow it: add --use %s, or put use = [%[1]q] in the policy", name), true}
	}
	if a.advise == nil {
		return Advice{}
	}
	return a.advise(c)
}
