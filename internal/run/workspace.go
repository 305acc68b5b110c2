package run

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"

	"github.com/postern/postern/internal/format/gitconfig"
	"github.com/postern/postern/internal/format/gitignore"
	"github.com/postern/postern/internal/run/gitenv"
	"github.com/postern/postern/internal/util/environ"
	"github.com/postern/postern/internal/util/fspath"
	"github.com/postern/postern/internal/workspace/changeset"
	"github.com/postern/postern/internal/workspace/commits"
	"github.com/postern/postern/internal/workspace/diff"
	"github.com/postern/postern/internal/workspace/project"
	"github.com/postern/postern/policy"
)

// DescribeWorkspace returns what is needed to show a set of held changes, and to merge its
// commits. It never picks a git program from a directory that a sandbox can write to, by
// the policy or by writable.
func DescribeWorkspace(p *project.Project, set *changeset.Set, writable ...string) diff.Workspace {
	var files policy.Filesystem
	if pol, err := p.Load(project.Flags{}); err == nil {
		files = pol.Settings().Filesystem
	}
	ws := diff.Workspace{Kinds: fileKinds(p, files)}
	if set.Origin != changeset.Review {
		return ws
	}
	values := gitenv.AllSettings(p, os.Environ())
	path, text := values.Excludes(p)
	ws.Excludes = gitignore.Rules{}.With(p.Show(path), ".", text)
	git, _ := environ.LookPath(p.SafeEnvironment(slices.Concat(writable, set.Roots, []string{p.HomeStore()}, files.Write)), "git")
	ws.Repo = commits.Open(set, commits.Host{Repository: p.Git, Git: git, Name: values["user.name"], Email: values["user.email"]})
	return ws
}

// CountHeld says in words how many of a set's changes the workspace does not have yet.
func CountHeld(p *project.Project, set *changeset.Set, writable ...string) string {
	return diff.New(set, set.StillPending(set.Changes), DescribeWorkspace(p, set, writable...), nil).Count()
}

// fileKinds tells which of the workspace's files are hidden, and which the host may run.
func fileKinds(p *project.Project, files policy.Filesystem) diff.Kinds {
	local, _ := gitconfig.ReadFile(filepath.Join(p.Git.Common, "config"))
	hooks, _ := gitconfig.Last(local, "core.hookspath")
	hooks = cmp.Or(hooks, gitenv.UserSettings(p, os.Environ())["core.hookspath"])
	matches := func(lists [][]string, path string) bool {
		rel, _ := filepath.Rel(p.Root, path)
		return slices.ContainsFunc(lists, func(lines []string) bool { return gitignore.NewMatcher(lines, p.Root, p.Home).Matches(rel, false) })
	}
	return diff.Kinds{
		Hidden: func(path string) bool { return matches(files.Hide, path) },
		Runs: func(path string) string {
			if hooks != "" && fspath.Within(path, filepath.Clean(gitconfig.Path(hooks, p.Home, p.Root))) {
				return "a git hook"
			} else if matches(files.Protect, path) {
				return "protected by the policy"
			}
			return ""
		},
	}
}
