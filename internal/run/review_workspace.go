package run

import (
	"cmp"
	"path/filepath"
	"slices"

	"github.com/postern/postern/internal/format/gitconfig"
	"github.com/postern/postern/internal/format/gitignore"
	"github.com/postern/postern/internal/util/environ"
	"github.com/postern/postern/internal/util/textfile"
	"github.com/postern/postern/internal/workspace/changeset"
	"github.com/postern/postern/internal/workspace/commits"
	"github.com/postern/postern/internal/workspace/diff"
	"github.com/postern/postern/internal/workspace/project"
)

// DescribeWorkspace returns what is needed to show a set's changes, and to merge its commits.
// It uses no git from a place that the policy lets a sandbox write to, nor from one of writable.
func DescribeWorkspace(p *project.Project, set *changeset.Set, writable ...string) diff.Workspace {
	ws := diff.Workspace{Kinds: FileKinds(p)}
	if set.Origin != changeset.Review {
		return ws
	}
	// The settings are only read as data: git is never run with them.
	settings := map[string]string{}
	xdg, local := filepath.Join(filepath.Dir(p.ConfigDir), "git"), filepath.Join(p.Git.Common, "config")
	setup := &gitSetup{session: &session{project: p}}
	setup.local, _ = gitconfig.ReadFile(local)
	loader := setup.newLoader()
	loader.Visit = func(s gitconfig.Setting, _ []string) { settings[s.Key()] = s.Value }
	for _, file := range append(gitConfigFiles(p.Home, xdg), local) {
		_ = loader.Load(p.Abs(file)) // git itself tells of mistakes
	}
	excludes := gitconfig.Path(cmp.Or(settings[gitIgnore.key()], filepath.Join(xdg, gitIgnore.fallback)), p.Home, p.Root)
	text, _ := textfile.Read(excludes, maxGitFileSize)
	ws.Excludes = gitignore.Rules{}.With(p.Show(excludes), ".", text)

	writable = slices.Concat(writable, set.Roots, []string{p.HomeStore()})
	if pol, err := p.Load(project.Flags{}); err == nil {
		writable = append(writable, pol.Filesystem().Write...)
	}
	git, _ := environ.LookPath(p.SafeEnvironment(writable), "git")
	ws.Repo = commits.Open(set, commits.Host{Repository: p.Git, Git: git, Name: settings["user.name"], Email: settings["user.email"]})
	return ws
}

// CountHeld says how much a set holds that the workspace doesn't have, as apply and discard do.
func CountHeld(p *project.Project, set *changeset.Set, writable ...string) string {
	return diff.New(set, set.StillPending(set.Changes), DescribeWorkspace(p, set, writable...), nil).Count()
}
