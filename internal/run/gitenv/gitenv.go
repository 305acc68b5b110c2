// Package gitenv makes git work inside the sandbox as it does outside, without the user's secrets.
//
// It copies the harmless settings from the host, such as the user's name, and has git pass
// over the files that the sandbox hides, protects or masks. The settings go in at git's
// system level, which leaves the global file, in the private home, to the command.
package gitenv

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/postern/postern/internal/format/gitconfig"
	"github.com/postern/postern/internal/format/gitdir"
	"github.com/postern/postern/internal/run/provision"
	"github.com/postern/postern/internal/util/fspath"
	"github.com/postern/postern/internal/util/textfile"
	"github.com/postern/postern/internal/workspace/project"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/sandbox"
)

// filesDir is where the sandbox has git's system settings and the files that they name.
const filesDir = sandbox.OwnDir + "/git"

// identityVariables say who commits.
var identityVariables = []string{"GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_COMMITTER_NAME", "GIT_COMMITTER_EMAIL", "EMAIL"}

// Config describes the host and the sandbox.
type Config struct {
	provision.Host
	// Policy has the keys that git may sign with.
	Policy *policy.Policy
	// Read, Hide and Protect are the paths that the policy shows, hides and makes read-only.
	Read, Hide, Protect []string
	// Mounted are the other files in the workspace that will be mount points.
	Mounted []string
	// HTTPSRemotes are the hosts for which git should use HTTPS in place of SSH.
	HTTPSRemotes []policy.Target
	// MaskedDir is the directory inside where the result of MaskedFiles will be.
	MaskedDir string
}

// A builder collects git's settings and files.
type builder struct {
	Config
	plan     provision.Plan
	local    []gitconfig.Setting // the repository's own settings
	settings []gitconfig.Setting // the system settings for the sandbox
	replaced []string            // the host's system files, which the sandbox must not see
}

// Plan returns what git needs in the sandbox.
func Plan(c Config) provision.Plan {
	b := &builder{Config: c, plan: provision.New(), local: localSettings(c.Project)}
	b.plan.Env["GIT_CONFIG_SYSTEM"] = filesDir + "/config"
	c.Pass(b.plan, identityVariables...)
	b.addSigning(b.copySettings())
	b.rewriteRemotes()
	b.restrictRepository()
	b.keepWorktrees()
	b.excludeMounts(filesDir)
	for _, name := range []string{"config", LaterRemotes} {
		b.settings = append(b.settings, gitconfig.Setting{Section: "include", Name: "path", Value: c.MaskedDir + "/" + name})
	}
	// A CI checkout leaves a token in the repository's settings. That file can't be hidden, because git writes to it.
	if i := slices.IndexFunc(b.local, gitconfig.Setting.HoldsSecret); i >= 0 {
		warning := fmt.Sprintf("the sandbox can read the password or token in %s (%s); remove it there, and use a credential block",
			c.Project.Show(filepath.Join(c.Project.Git.Common, "config")), b.local[i].Key())
		b.plan.Warnings = append(b.plan.Warnings, textfile.Printable(warning))
	}
	text := gitconfig.Format(b.settings)
	for _, path := range append(b.replaced, filesDir+"/config") {
		b.plan.Files[path] = text
	}
	return b.plan
}

// note adds a line for the user. It escapes the line, because a sandbox may have chosen the paths in it.
func (b *builder) note(format string, args ...any) {
	b.plan.Notes = append(b.plan.Notes, textfile.Printable(fmt.Sprintf(format, args...)))
}

// restrictRepository limits what the sandbox can do to a git directory that lies outside
// the workspace, as that of a worktree or a submodule does.
func (b *builder) restrictRepository() {
	p := b.Project
	if e, ok := errors.AsType[*project.PointerError](p.GitProblem); ok {
		if !fspath.WithinAny(e.Target, slices.Concat(b.Writable, b.Read)) {
			b.note("git won't work inside: %v; if you trust it, add it to write in the policy's filesystem block", e)
		}
	} else if p.GitProblem != nil {
		b.note("git won't work inside: %v", p.GitProblem)
	}
	pointer := gitdir.Own(p.Root).Dir
	if gitdir.IsPointer(p.Root) {
		b.plan.Protect = append(b.plan.Protect, pointer)
	}
	if len(p.GitDirs) == 0 {
		return
	}
	if p.Git.Detour {
		b.plan.Files[pointer] = []byte("gitdir: " + p.Git.Dir + "\n") // The links on its path don't exist inside.
	}
	b.plan.Hide = append(b.plan.Hide, p.Git.Lodgers(p.Root)...)
	if p.Git.Dir != p.Git.Common {
		// These belong to the main checkout. A worktree keeps its submodules in its own directory.
		for _, name := range []string{"hooks", "modules"} {
			if path := filepath.Join(p.Git.Common, name); !b.linksToWritable(path) {
				b.plan.Protect = append(b.plan.Protect, path)
			}
		}
	}
}

// linksToWritable reports whether protecting path would make a writable directory read-only.
func (b *builder) linksToWritable(path string) bool {
	target, err := fspath.Real(path)
	return err == nil && target != path &&
		slices.ContainsFunc(b.Writable, func(w string) bool { return fspath.Within(target, w) || fspath.Within(w, target) })
}

// keepWorktrees stops git from pruning the worktrees that the sandbox can't see. Inside,
// the record of each points to a dummy checkout.
func (b *builder) keepWorktrees() {
	others := b.Project.Git.Others()
	privateHome, _ := fspath.Real(b.Project.HomeStore())
	for _, dir := range b.Writable {
		if repo := gitdir.Own(dir); repo.Common != b.Project.Git.Common && dir != privateHome {
			others = append(others, repo.Others()...)
		}
	}
	for _, w := range others {
		if !fspath.WithinAny(w.Checkout, b.Writable) || fspath.WithinAny(w.Checkout, slices.Concat(b.plan.Hide, b.Hide)) {
			dummy := filepath.Join(filesDir, "outside-the-sandbox", w.Name, ".git")
			b.plan.Files[w.Record], b.plan.Files[dummy] = []byte(dummy+"\n"), nil
		}
	}
}
