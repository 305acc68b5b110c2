// Package detect chooses the presets for a project's starting policy from the files in the project.
//
// The project may be hostile, and postern init trusts the result. So this package runs nothing in the
// project, not even git, and the project influences only which presets are chosen.
package detect

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/postern/postern/internal/format/gitconfig"
	"github.com/postern/postern/internal/format/gitdir"
)

// A Choice is a preset that the project needs, and why. Neither field contains text from the project.
type Choice struct{ Preset, Reason string }

type marker struct {
	preset string
	names  []string
}

// agentMarkers are looked for at the root. AGENTS.md is not one, because most agents read it.
var agentMarkers = []marker{
	{"claude-code", []string{"CLAUDE.md", ".claude"}},
	{"codex", []string{".codex"}},
	{"gemini", []string{"GEMINI.md", ".gemini"}},
	{"copilot", []string{".github/copilot-instructions.md"}},
	{"aider", []string{".aider.conf.yml", ".aiderignore", ".aider.chat.history.md"}},
	{"opencode", []string{"opencode.json", "opencode.jsonc", ".opencode"}},
	{"cursor", []string{".cursor", ".cursorrules"}},
}

// packageMarkers are also looked for in subdirectories, such as web/ or services/api/.
var packageMarkers = []marker{
	{"npm", []string{"package.json", "package-lock.json", "pnpm-lock.yaml", "yarn.lock", "bun.lock"}},
	{"go", []string{"go.mod", "go.work"}},
	{"pypi", []string{"pyproject.toml", "requirements.txt", "setup.py", "Pipfile", "uv.lock", "poetry.lock"}},
	{"conda", []string{"environment.yml", "environment.yaml", "conda-lock.yml"}},
	{"cargo", []string{"Cargo.toml", "Cargo.lock"}},
	{"maven", []string{"pom.xml", "build.gradle", "build.gradle.kts", "settings.gradle", "settings.gradle.kts"}},
	{"rubygems", []string{"Gemfile", "Gemfile.lock"}},
}

const packageDepth = 2

// notOwnCode are directories whose manifests say nothing of the project's needs.
var notOwnCode = []string{"node_modules", "vendor", "third_party", "testdata", "fixtures", "examples", "venv", "target", "build", "dist"}

// Presets returns the presets for the project at root: agents, registries, then forges.
func Presets(root string) []Choice {
	var choices []Choice
	for _, s := range agentMarkers {
		for _, name := range s.names {
			if _, err := os.Lstat(filepath.Join(root, name)); err == nil {
				choices = append(choices, Choice{s.preset, name})
				break
			}
		}
	}
	found := map[string]bool{}
	collectNames(found, root, packageDepth)
	for _, s := range packageMarkers {
		if i := slices.IndexFunc(s.names, func(name string) bool { return found[name] }); i >= 0 {
			choices = append(choices, Choice{s.preset, s.names[i]})
		}
	}
	hosts := remoteHosts(root)
	for _, forge := range []string{"github", "gitlab"} {
		if slices.Contains(hosts, forge+".com") {
			choices = append(choices, Choice{forge, "a git remote"})
		}
	}
	return choices
}

// UsesKubernetes reports whether the project at root has a Helm chart, or the files of another tool that deploys to a cluster.
func UsesKubernetes(root string) bool {
	found := map[string]bool{}
	collectNames(found, root, packageDepth)
	return found["Chart.yaml"] || found["kustomization.yaml"] || found["skaffold.yaml"] || found["helmfile.yaml"] || found["Tiltfile"]
}

func collectNames(found map[string]bool, dir string, depth int) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if name := entry.Name(); !entry.IsDir() {
			found[name] = true
		} else if depth > 0 && !strings.HasPrefix(name, ".") && !slices.Contains(notOwnCode, name) {
			collectNames(found, filepath.Join(dir, name), depth-1)
		}
	}
}

// remoteHosts returns the hosts of the project's git remotes, whether those are URLs or of the form user@host:path.
// It reads the settings file itself, because running git on a hostile repository could run a program.
// A file that can't be read only means that fewer presets are chosen.
func remoteHosts(root string) (hosts []string) {
	repo, _ := gitdir.Claimed(root)
	settings, _ := gitconfig.ReadFile(filepath.Join(repo.Common, "config"))
	for _, s := range settings {
		if s.Section != "remote" || s.Name != "url" {
			continue
		}
		url := strings.ToLower(s.Value)
		if _, rest, found := strings.Cut(url, "://"); found {
			url = rest
		}
		authority, _, _ := strings.Cut(url, "/")
		host, _, _ := strings.Cut(authority[strings.LastIndexByte(authority, '@')+1:], ":")
		hosts = append(hosts, host)
	}
	return hosts
}
