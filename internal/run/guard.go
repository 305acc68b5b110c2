package run

import (
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/format/gitignore"
	"github.com/postern/postern/internal/run/gitenv"
	"github.com/postern/postern/internal/util/environ"
	"github.com/postern/postern/internal/util/fspath"
	"github.com/postern/postern/internal/workspace/protect"
	"github.com/postern/postern/sandbox"
)

const (
	programInside = sandbox.BinDir + "/postern"
	// shimDir is first on PATH inside. It has the wrappers that package shim explains.
	shimDir = sandbox.OwnDir + "/shim"
)

// guardWorkspace masks the workspace's secrets, keeps the sandbox from leaving behind files
// that the host would run, and logs what it changes. The layout must be otherwise complete.
func (r *runner) guardWorkspace() error {
	scope, err := r.guardScope()
	if err != nil {
		return err
	}
	// The guard scans the workspace while the sandbox is built.
	r.userGit = sync.OnceValue(func() gitenv.HostSettings { return gitenv.UserSettings(r.Project, os.Environ()) })
	begin := sync.OnceValues(func() (*protect.Guard, error) {
		scope.HooksPath, scope.Signs = r.userGit()["core.hookspath"], r.userGit().Signs()
		return protect.Begin(scope, r.guardHost)
	})
	go begin() //nolint:errcheck // The calls below get the same error.
	r.Defer("workspace guard's files", func() {
		if g, err := begin(); err == nil && r.guard.Load() == nil {
			g.Abandon()
		}
		if r.shimStore != "" {
			os.RemoveAll(filepath.Join(r.shimStore, r.maskedGitDir()))
		}
	})
	r.onStart = append(r.onStart, func(c *sandbox.Command) error {
		g, err := begin()
		if err == nil {
			c.Heartbeat, err = g.Start(guardedBox{r.box, &r.shadows, ""})
		}
		if err == nil {
			r.guard.Store(g)
			r.DeferErr("workspace guard", g.End)
		}
		return err
	})
	return nil
}

// connectGuard connects the guard to the run's log, terminal and sandbox, and adds the mounts that it needs.
func (r *runner) connectGuard() (err error) {
	var hasPushed atomic.Bool
	r.Observe(func(e audit.Event, _ error) {
		if e.Kind == audit.SSH || strings.HasSuffix(e.Path, "/git-receive-pack") {
			hasPushed.Store(true)
		}
	})
	readOnly := r.settings.Filesystem.ReadOnly
	host := &r.guardHost
	*host = r.GuardHost()
	host.Tell, host.HasPushed, host.Masked = r.Tell, hasPushed.Load, r.tellGitOfMasks
	host.Quiet = r.Quiet
	host.Log = func(e audit.Event) { _, _ = r.Record(e) } // A failure of the log has its own notice.
	host.Record = r.Initial.Recording().File && !r.opts.Review.On && !readOnly
	host.Stop = func(err error) {
		r.Tell("stopping the sandbox: " + err.Error())
		r.box.Close()
	}
	switch {
	case !r.opts.Posture.hasNamespaces(), readOnly:
	case r.opts.Review.On:
		// The overlay holds every change, but it can't rename a directory for git mv.
		host.EnableShim, err = r.addShimDir("review")
		host.EnableShim("git")
	default:
		hooks := filepath.Join(r.Project.Git.Common, "hooks")
		if info, err := os.Lstat(hooks); err == nil && info.IsDir() && !r.isUnprotected(hooks, true) {
			r.layout.Protect = append(r.layout.Protect, hooks)
		}
		host.EnableShim, err = r.addShimDir("direct")
	}
	return err
}

// guardScope says what the guard must watch, and adds its private copies to the layout.
func (r *runner) guardScope() (protect.Scope, error) {
	files := r.settings.Filesystem
	scope := protect.Scope{
		Run: r.ID, Roots: r.workspaceRoots(), Home: r.Project.Home, Patterns: files.Protect, Unprotect: files.Unprotect,
		Secrets:     protect.Secrets{Reveal: files.Reveal, Hide: files.Hide, Placeholders: r.workspacePlaceholders(), DatabaseURL: r.Broker.MaskDatabaseURL},
		SecretsOnly: r.opts.Review.On || files.ReadOnly, Nested: r.layout.Nested || r.settings.Containers != nil,
	}
	if !r.opts.Posture.hasNamespaces() {
		return scope, nil
	}
	inWorkspace := func(paths []string) (found []string) {
		for _, path := range paths {
			if route, err := fspath.Resolve(path); err == nil && route.Exists && fspath.WithinAny(route.Real, scope.Roots) {
				found = append(found, fspath.WithLinks(path)...)
			}
		}
		return found
	}
	scope.Hidden = inWorkspace(slices.AppendSeq(slices.Clone(r.layout.Hide), maps.Keys(r.Broker.Files())))
	scope.Mounted = append(inWorkspace(r.layout.Protect), scope.Hidden...)
	err := scope.Prepare(r.Project.State(), &r.layout)
	return scope, err
}

// workspacePlaceholders returns the placeholder for each secret that a credential reads from the workspace, by file and key.
func (r *runner) workspacePlaceholders() map[string]map[string]string {
	files := map[string]map[string]string{}
	for _, c := range r.Initial.Credentials() {
		for _, source := range c.Sources {
			if !source.InWorkspace {
				continue
			}
			if files[source.File] == nil {
				files[source.File] = map[string]string{}
			}
			files[source.File][source.Key] = r.Broker.PlaceholderFor(source)
		}
	}
	return files
}

// askGuard adapts a method of the guard, which does not exist yet, for the sandbox's API.
func (r *runner) askGuard(method func(*protect.Guard, string) error) func(path string) error {
	return func(path string) error {
		if g := r.guard.Load(); g != nil {
			return method(g, path)
		}
		return errors.New("no file is protected here")
	}
}

func (r *runner) isUnprotected(path string, isDir bool) bool {
	return slices.ContainsFunc(r.settings.Filesystem.Unprotect, func(lines []string) bool {
		return gitignore.Names(lines, r.Project.Root, r.Project.Home, nil, path, isDir)
	})
}

// privateCopies returns the files at the top of the workspace that the guard mounts a private copy on.
func (r *runner) privateCopies() (paths []string) {
	if !r.opts.Posture.hasNamespaces() || r.opts.Review.On {
		return nil
	}
	for _, name := range protect.PlainNames() {
		path := filepath.Join(r.Project.Root, name)
		if info, err := os.Lstat(path); err == nil && info.Mode().IsRegular() && !r.isUnprotected(path, false) {
			paths = append(paths, path)
		}
	}
	return paths
}

// addShimDir mounts shimDir, which runs of the same kind share. It returns a function that
// puts a program's wrapper there, and that may be called while the command runs.
func (r *runner) addShimDir(kind string) (enable func(program string), err error) {
	r.shimStore = filepath.Join(r.Project.State(), "shim", kind)
	r.layout.Binds = append(r.layout.Binds, sandbox.Bind{Source: r.shimStore, Path: shimDir})
	done := map[string]bool{}
	return func(program string) {
		if done[program] {
			return
		}
		done[program] = true
		if _, found := environ.LookPath(os.Environ(), program); found {
			_ = os.Symlink(programInside, filepath.Join(r.shimStore, program)) // Without it, the program reports what it can't do.
		}
	}, r.makeShimStore()
}

// maskedGitDir is the directory within shimDir for git's settings about masked files. They
// are there because postern can still write to shimDir after the sandbox is built.
func (r *runner) maskedGitDir() string { return ".git-" + r.ID }

// tellGitOfMasks notes which files are masked, and updates those settings.
func (r *runner) tellGitOfMasks(masked []string) (err error) {
	if r.masked.Store(&masked); r.shimStore == "" {
		return nil
	}
	c := r.git
	c.Mounted = r.privateCopies()
	files := gitenv.MaskedFiles(c, r.gitPlan, masked)
	// In this order, a file is written after those that it includes. None need survive a crash, so there is no fsync.
	for _, name := range slices.Sorted(maps.Keys(files)) {
		path := filepath.Join(r.shimStore, r.maskedGitDir(), name)
		err = errors.Join(err, os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path+".new", files[name], 0o600), os.Rename(path+".new", path))
	}
	return err
}
