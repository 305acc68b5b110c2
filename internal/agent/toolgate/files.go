package toolgate

import (
	"fmt"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/agent/hook"
	"github.com/postern/postern/internal/format/gitignore"
	"github.com/postern/postern/internal/rules/describe"
	"github.com/postern/postern/internal/util/fspath"
	"github.com/postern/postern/internal/workspace/mask"
	"github.com/postern/postern/internal/workspace/project"
	"github.com/postern/postern/internal/workspace/protect"
	"github.com/postern/postern/policy"
)

// Files judges paths as a sandbox with the same policy would treat them.
type Files struct {
	Gate
	fs          policy.Filesystem
	home        string   // free of links, as are the rest
	workspace   []string // with the parts of its repository that lie outside
	read, write []string
	secrets     []string
	policies    []string
}

// Files returns a judge of paths for the gate's policy.
func (g Gate) Files() Files {
	p, fs := g.Project, g.Policy.Settings().Filesystem
	f := Files{Gate: g, fs: fs, home: resolved(p.Home)[0], read: resolved(fs.Read...), write: resolved(slices.Concat(fs.Write, g.Scratch)...)}
	if p.CheckRoot() == nil {
		f.workspace = append([]string{p.Root}, p.GitDirs...)
	}
	secrets := []string{p.ConfigDir, p.StateDir}
	for _, use := range project.SecretUses(g.Policy) {
		if use.Source.File != "" {
			secrets = append(secrets, use.Source.File)
		}
	}
	f.secrets = resolved(secrets...)
	for _, doc := range g.Policy.Documents() {
		f.policies = append(f.policies, resolved(append(doc.Lists, doc.Path)...)...)
	}
	return f
}

// resolved resolves symbolic links. A path that can't be resolved is kept as it is, since nothing can be
// reached through it either.
func resolved(paths ...string) []string {
	paths = slices.Clone(paths)
	for i, path := range paths {
		if route, err := fspath.Resolve(path); err == nil {
			paths[i] = route.Real
		}
	}
	return paths
}

// Read decides whether a file may be read.
func (f Files) Read(p hook.Path) audit.Event {
	switch rule, at := f.match("filesystem.hide", f.fs.Hide, p); {
	case p.AnyName(func(name string) bool { return fspath.WithinAny(name, f.secrets) }):
		return f.event(p, audit.Deny, audit.ByRule, "it is hidden, as it holds a secret or postern's own settings")
	case rule != "":
		return f.citing(f.event(p, audit.Deny, audit.ByRule, "it is hidden"), rule, at)
	case !f.Sandboxed && f.holdsSecrets(p.Real):
		return f.event(p, audit.Deny, audit.ByRule, "it is hidden, as it holds secrets; reveal in the policy lifts that")
	case f.Sandboxed, fspath.WithinAny(p.Real, slices.Concat(f.workspace, f.write, f.read)), !p.Private && isSystem(p.Real):
		return f.event(p, audit.Allow, audit.ByRule, "it may be read")
	}
	return f.event(p, audit.Deny, audit.NoRule, "it is outside the workspace and the policy's grants")
}

// holdsSecrets reports whether a sandbox would see a file masked. Unlike the sandbox, it believes git's index
// about which files are tracked.
func (f Files) holdsSecrets(path string) bool {
	rel, inWorkspace := fspath.Below(path, f.Project.Root)
	kind := mask.KindOf(rel)
	if !inWorkspace || kind == 0 || mask.IsPublished(rel) ||
		slices.ContainsFunc(f.fs.Reveal, func(lines []string) bool { return gitignore.Names(lines, f.Project.Root, f.home, nil, path, false) }) {
		return false
	}
	data, _ := mask.Read(path)
	return mask.Masker{Known: mask.Templates(path, f.Project.Root)}.Mask(kind, data) != nil && len(f.Project.Git.Staged(func(file string) bool { return file == rel })) == 0
}

func isSystem(path string) bool {
	if runtime.GOOS == "darwin" && fspath.Within(path, "/private/etc") {
		return true
	}
	return fspath.WithinAny(path, []string{"/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc", "/nix/store", "/gnu/store"})
}

// Write decides whether a file may be created, changed or removed.
func (f Files) Write(p hook.Path) audit.Event {
	if e := f.Read(p); e.Blocked() {
		return e
	}
	inWorkspace := fspath.WithinAny(p.Real, f.workspace)
	// Of two grants, the one that is nearer to the file counts.
	writable, readable := depth(p.Real, slices.Concat(f.workspace, f.write)), depth(p.Real, f.read)
	rule, at := f.match("filesystem.protect", f.fs.Protect, p)
	switch what := f.protectedByDefault(p); {
	case inWorkspace && f.fs.ReadOnly:
		const key = "filesystem.workspace"
		return f.citing(f.event(p, audit.Deny, audit.ByRule, "the workspace is read-only"), key, describe.WhereLast(f.Policy, key))
	case p.AnyName(func(name string) bool { return slices.Contains(f.policies, name) }):
		return f.event(p, audit.Deny, audit.Protected, "it is protected, as it is postern's policy")
	case rule != "":
		return f.citing(f.event(p, audit.Deny, audit.Protected, "it is protected"), rule, at)
	case what != "" && (!inWorkspace || !f.holdsChanges(p)):
		return f.event(p, audit.Deny, audit.Protected, "it is protected, as it is "+what)
	case writable > 0 && writable >= readable:
		return f.event(p, audit.Allow, audit.ByRule, "it is in the workspace or a write grant")
	case f.Sandboxed && readable == 0 && f.isSandboxOwn(p.Real):
		return f.event(p, audit.Allow, audit.ByRule, "it is the sandbox's own")
	}
	return f.event(p, audit.Deny, audit.NoRule, "no grant lets it be changed")
}

// isSandboxOwn reports whether a path is in the sandbox's private space. The user's files beside the
// workspace are not, since a write to one would only seem to work.
func (f Files) isSandboxOwn(path string) bool {
	return f.Project.IsSandboxOwn(path) && !f.Project.IsBesideInHome(path) || filepath.Dir(path) == "/dev"
}

// depth is the length of the longest of dirs that holds path, or 0.
func depth(path string, dirs []string) (longest int) {
	for _, dir := range dirs {
		if fspath.Within(path, dir) {
			longest = max(longest, len(dir))
		}
	}
	return longest
}

// match returns the pattern of a key that names the file, if one does.
func (f Files) match(key string, lists [][]string, p hook.Path) (rule string, at policy.Position) {
	granted := slices.Concat(f.workspace, f.read, f.write)
	names := func(patterns ...string) bool {
		return p.AnyName(func(name string) bool {
			return gitignore.Names(patterns, f.Project.Root, f.home, granted, name, p.IsDir)
		})
	}
	for i, patterns := range lists {
		if names(patterns...) {
			j := max(0, slices.IndexFunc(patterns, func(pattern string) bool { return names(pattern) }))
			return fmt.Sprintf("%s %q", key, patterns[j]), describe.Where(f.Policy, key, slices.Concat(lists...))[len(slices.Concat(lists[:i]...))+j]
		}
	}
	return "", at
}

func (f Files) citing(e audit.Event, rule string, at policy.Position) audit.Event {
	at.File = f.Project.Show(at.File)
	e.Rule, e.Layer, e.Source = rule, string(at.Layer), at.String()
	return e
}

// protectedByDefault says what kind of protected file p is, or "". It includes the agent's settings in the
// home directory, which configure this hook.
func (f Files) protectedByDefault(p hook.Path) (what string) {
	p.AnyName(func(name string) bool {
		if rel, ok := fspath.Below(name, f.Project.Root); ok {
			if !f.unprotected(rel, p.IsDir) {
				what = protect.ByDefault(rel)
			}
		} else if fspath.WithinAny(name, f.Project.GitDirs) {
			what = protect.ByDefault(".git" + filepath.ToSlash(name[len(filepath.VolumeName(name)):]))
		} else if rel, ok := fspath.Below(name, f.home); ok && strings.HasPrefix(rel, ".") && strings.Count(rel, "/") == 1 {
			what = protect.ByDefault(rel)
		}
		return what != ""
	})
	return what
}

// unprotected reports whether the policy lifts the built-in protection from a path of the workspace.
func (f Files) unprotected(rel string, isDir bool) bool {
	return !strings.EqualFold(filepath.Base(rel), project.PolicyName) && slices.ContainsFunc(f.fs.Unprotect, func(patterns []string) bool {
		return gitignore.NewMatcher(patterns, f.Project.Root, f.home).Matches(rel, isDir)
	})
}

// holdsChanges reports whether a sandbox may write to a file that is protected by default, because the change
// is held for review.
func (f Files) holdsChanges(p hook.Path) bool {
	return f.Review || f.Held && !fspath.Within(p.Real, filepath.Join(f.Project.Git.Common, "hooks"))
}

func (f Files) event(p hook.Path, decision audit.Decision, reason audit.Reason, message string) audit.Event {
	path := p.Real
	if rel, err := filepath.Rel(f.Project.Root, path); err == nil && fspath.WithinAny(path, f.workspace) {
		path = rel
	}
	return audit.Event{Kind: audit.File, Path: fmt.Sprintf("%.*s", maxLogged, path), Decision: decision, Reason: reason, Message: message}
}
