package run

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/format/gitconfig"
	"github.com/postern/postern/internal/format/gitignore"
	"github.com/postern/postern/internal/util/fspath"
	"github.com/postern/postern/internal/workspace/diff"
	"github.com/postern/postern/internal/workspace/project"
	"github.com/postern/postern/internal/workspace/protect"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/sandbox"
)

// watchWorkspace masks the workspace's secrets, keeps the sandbox from leaving behind what the host would run, and logs what it changes.
func (s *session) watchWorkspace(l *sandbox.Layout) (d duty, err error) {
	host := s.guardHost()
	switch {
	case s.Posture != Full, s.policy.Filesystem().ReadOnly:
	case s.Review.On:
		// The overlay holds every change, but can't rename a directory for git mv.
		host.EnableShim, err = s.addShimDir(l, "review")
		host.EnableShim("git")
	default:
		if hooks := filepath.Join(s.project.Git.Common, "hooks"); isRealDir(hooks) && !s.isUnprotected(hooks, true) {
			l.Protect = append(l.Protect, hooks)
		}
		host.EnableShim, err = s.addShimDir(l, "direct")
	}
	if err != nil {
		return d, err
	}
	var begin func() (*protect.Guard, error)
	d.build = func(l *sandbox.Layout) error {
		scope, err := s.guardScope(l)
		if err == nil {
			// This goes on while the sandbox is built.
			begin = sync.OnceValues(func() (*protect.Guard, error) {
				scope.HooksPath = s.usersHooksPath()
				return protect.Begin(scope, host)
			})
			go begin() //nolint:errcheck // start asks again
		}
		return err
	}
	d.start = func(c *sandbox.Command) error {
		g, err := begin()
		if err == nil {
			c.Heartbeat, err = g.Start(s.box)
		}
		if err == nil {
			s.guard.Store(g)
		}
		return err
	}
	d.end = func() error {
		if g := s.guard.Load(); g != nil {
			return g.End()
		}
		return nil
	}
	d.close = func() {
		if s.shimStore != "" {
			os.RemoveAll(filepath.Join(s.shimStore, s.maskedGitDir()))
		}
		if begin == nil || s.guard.Load() != nil {
			return
		}
		if g, err := begin(); err == nil {
			g.Abandon()
		}
	}
	return d, nil
}

func (s *session) guardScope(l *sandbox.Layout) (protect.Scope, error) {
	files := s.policy.Filesystem()
	scope := protect.Scope{Run: s.id, Roots: s.workspaceRoots(), Home: s.project.Home, Patterns: files.Protect, Unprotect: files.Unprotect}
	scope.Secrets, scope.SecretsOnly = s.secretFiles(), s.Review.On || files.ReadOnly
	within := func(paths []string) (found []string) {
		for _, path := range paths {
			if route, err := fspath.Resolve(path); err == nil && route.Exists && fspath.WithinAny(route.Real, scope.Roots) {
				found = append(found, placesOf(path)...)
			}
		}
		return found
	}
	if s.Posture != Full {
		return scope, nil
	}
	scope.Hidden = within(slices.AppendSeq(slices.Clone(l.Hide), maps.Keys(s.broker.Files())))
	scope.Mounted = append(within(l.Protect), scope.Hidden...)
	err := scope.Prepare(s.project.State(), l)
	return scope, err
}

// GuardHost is for a command that deals with protected files outside a run. Its notices go to w.
func GuardHost(p *project.Project, w io.Writer) protect.Host {
	host := newGuardHost(p, []string{p.Root, p.HomeStore()})
	host.Tell = func(line string) { fmt.Fprintf(w, "postern: %s\n", line) }
	host.Log = func(audit.Event) {}
	host.HasPushed = func() bool { return true } // nobody knows what a killed run did
	return host
}

func (s *session) guardHost() protect.Host {
	host := newGuardHost(s.project, s.writable)
	host.Tell = func(line string) { s.notices.tell(line) }
	host.Log = func(e audit.Event) { _, _ = s.record(e) } // a log that fails says so itself
	host.HasPushed, host.Record = s.hasPushed.Load, s.policy.Recording().File && !s.Review.On && !s.policy.Filesystem().ReadOnly
	host.Masked = s.tellGitOfMasks
	host.Stop = func(err error) {
		s.notices.tell("stopping the sandbox: " + err.Error())
		s.box.Close()
	}
	return host
}

func (s *session) askGuard(request func(*protect.Guard, string) error) func(path string) error {
	return func(path string) error {
		if g := s.guard.Load(); g != nil {
			return request(g, path)
		}
		return errors.New("no file is protected here")
	}
}

func (s *session) isUnprotected(path string, isDir bool) bool {
	return slices.ContainsFunc(s.policy.Filesystem().Unprotect, func(lines []string) bool {
		return gitignore.Names(lines, s.project.Root, s.project.Home, nil, path, isDir)
	})
}

func isRealDir(path string) bool {
	info, err := os.Lstat(path)
	return err == nil && info.IsDir()
}

func (s *session) usersHooksPath() (path string) {
	loader := (&gitSetup{session: s}).newLoader()
	loader.Visit = func(setting gitconfig.Setting, _ []string) {
		if setting.Key() == "core.hookspath" {
			path = setting.Value
		}
	}
	for _, file := range gitConfigFiles(s.project.Home, filepath.Join(filepath.Dir(s.project.ConfigDir), "git")) {
		_ = loader.Load(s.project.Abs(file)) // carrySettings tells of mistakes
	}
	return path
}

func newGuardHost(p *project.Project, writable []string) protect.Host {
	return protect.Host{
		State:        p.State(),
		Dir:          p.Dir,
		Ledger:       filepath.Join(p.StateDir, "authors"),
		Environ:      sync.OnceValue(func() []string { return slices.Clip(p.SafeEnvironment(writable)) }),
		MayBePlanted: func(path string) bool { return p.MayBePlanted(path, writable) },
		Trusted: func(path string) bool {
			// Only then is it worth parsing, which the sandbox can make slow.
			digest, _ := p.Trust.Digest(project.TrustKey(path))
			if digest == "" {
				return false
			}
			pol, err := policy.Load(p.Config(policy.File{Layer: policy.Project, Path: path}))
			return err == nil && pol.Documents()[0].Digest == digest
		},
	}
}

// FileKinds returns what git's settings and the policy say about the workspace's files.
func FileKinds(p *project.Project) diff.Kinds {
	settings, _ := gitconfig.ReadFile(filepath.Join(p.Git.Common, "config"))
	hooks, _ := gitconfig.Last(settings, "core.hookspath")
	hooks = cmp.Or(hooks, (&session{project: p}).usersHooksPath())
	var files policy.Filesystem
	if pol, err := p.Load(project.Flags{}); err == nil {
		files = pol.Filesystem()
	}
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
