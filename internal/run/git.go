package run

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/postern/postern/internal/format/gitconfig"
	"github.com/postern/postern/internal/format/gitdir"
	"github.com/postern/postern/internal/util/fspath"
	"github.com/postern/postern/internal/util/textfile"
	"github.com/postern/postern/internal/workspace/project"
	"github.com/postern/postern/sandbox"
)

// gitFiles holds, inside, git's system configuration and the files that it names.
const gitFiles = sandbox.OwnDir + "/git"

// identityVariables say who commits.
var identityVariables = []string{"GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_COMMITTER_NAME", "GIT_COMMITTER_EMAIL", "EMAIL"}

// A gitSetup collects what git needs inside. The settings go in at the system's
// level, which leaves the global one, in the private home, to the command.
type gitSetup struct {
	*session
	furnishing
	covered  sandbox.Layout      // for what the policy hides and protects
	local    []gitconfig.Setting // the repository's own
	settings []gitconfig.Setting // for inside
	replaced []string            // the host's system files
}

func (s *session) git(l sandbox.Layout) furnishing {
	g := &gitSetup{session: s, covered: l}
	g.files, g.env = map[string][]byte{}, map[string]string{"GIT_CONFIG_SYSTEM": gitFiles + "/config"}
	for _, name := range identityVariables {
		if value, ok := os.LookupEnv(name); ok {
			g.env[name] = s.mask(value)
		}
	}
	// What is wrong with this file, git says inside.
	g.local, _ = gitconfig.ReadFile(filepath.Join(s.project.Git.Common, "config"))
	g.carrySettings()
	g.rewriteRemotes()
	g.guardRepository()
	g.keepWorktrees()
	g.passOverCovers(gitFiles)
	g.settings = append(g.settings, gitconfig.Setting{Section: "include", Name: "path", Value: filepath.Join(shimDir, s.maskedGitDir(), "config")})
	s.gitInside = g
	g.warnOfSecrets()

	g.files[gitFiles+"/config"] = gitconfig.Format(g.settings)
	for _, path := range g.replaced {
		g.files[path] = g.files[gitFiles+"/config"]
	}
	return g.furnishing
}

// note makes a line safe to show: its paths may be a sandbox's work.
func (g *gitSetup) note(format string, args ...any) {
	g.notes = append(g.notes, textfile.Printable(fmt.Sprintf(format, args...)))
}

// guardRepository narrows the grant of a git directory outside the workspace.
func (g *gitSetup) guardRepository() {
	p := g.project
	if e, ok := errors.AsType[*project.PointerError](p.GitProblem); ok {
		if !fspath.WithinAny(e.Target, slices.Concat(g.writable, g.covered.Read)) {
			g.note("git won't work inside: %v; if you trust it, add it to write in the policy's filesystem block", e)
		}
	} else if p.GitProblem != nil {
		g.note("git won't work inside: %v", p.GitProblem)
	}
	pointer := gitdir.Own(p.Root).Dir
	if gitdir.IsPointer(p.Root) {
		g.protect = append(g.protect, pointer)
	}
	if len(p.GitDirs) == 0 {
		return
	}
	if p.Git.Detour {
		g.files[pointer] = []byte("gitdir: " + p.Git.Dir + "\n") // the links are not there inside
	}
	g.hide = append(g.hide, p.Git.Lodgers(p.Root)...)
	if p.Git.Dir != p.Git.Common {
		// These are the main checkout's. A worktree keeps its submodules in its own Dir.
		for _, name := range []string{"hooks", "modules"} {
			if path := filepath.Join(p.Git.Common, name); !g.linksToWritable(path) {
				g.protect = append(g.protect, path)
			}
		}
	}
}

// linksToWritable reports whether protecting path would make another place read-only.
func (g *gitSetup) linksToWritable(path string) bool {
	target, err := realPath(path)
	return err == nil && target != path &&
		slices.ContainsFunc(g.writable, func(w string) bool { return fspath.Within(target, w) || fspath.Within(w, target) })
}

// keepWorktrees stops git from pruning the worktrees that it can't see. Inside,
// their records name a place that exists.
func (g *gitSetup) keepWorktrees() {
	others := g.project.Git.Others()
	for _, dir := range g.writable {
		if repo := gitdir.Own(dir); repo.Common != g.project.Git.Common && !g.isHomeStore(dir) {
			others = append(others, repo.Others()...)
		}
	}
	for _, w := range others {
		visible := fspath.WithinAny(w.Checkout, g.writable) &&
			!fspath.WithinAny(w.Checkout, slices.Concat(g.hide, g.covered.Hide))
		if !visible {
			standIn := filepath.Join(gitFiles, "outside-the-sandbox", w.Name, ".git")
			g.files[w.Record], g.files[standIn] = []byte(standIn+"\n"), nil
		}
	}
}

// warnOfSecrets tells of a token in the repository's own settings, as a CI
// checkout leaves. The file can't be kept from git, which must write to it.
func (g *gitSetup) warnOfSecrets() {
	if i := slices.IndexFunc(g.local, gitconfig.Setting.HoldsSecret); i >= 0 {
		g.note("the sandbox can read the password or token in %s (%s); remove it there, and use a credential block",
			g.project.Show(filepath.Join(g.project.Git.Common, "config")), g.local[i].Key())
	}
}
