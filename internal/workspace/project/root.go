package project

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"

	"github.com/postern/postern/internal/format/gitdir"
	"github.com/postern/postern/internal/format/origin"
	"github.com/postern/postern/internal/util/fspath"
	"github.com/postern/postern/policy"
)

// findRoot returns the workspace's root, in a way that the sandbox can't exploit. Creating a .git must not
// free a later run from a policy further up, and deleting one must not give it the repository further up.
func (p *Project) findRoot() string {
	var candidates []string
	for dir := p.Dir; !p.isTooBroad(dir); dir = filepath.Dir(dir) {
		candidates = append(candidates, dir)
	}
	for _, dir := range candidates {
		if p.Trust.Has(filepath.Join(dir, PolicyName)) || p.hasOwnRestrictions(dir) {
			return dir
		}
	}
	for _, dir := range candidates {
		if exists(filepath.Join(dir, ".git")) {
			return dir
		}
		if exists(p.gitMarker(dir)) {
			break
		}
	}
	return p.Dir
}

// hasOwnRestrictions reports whether the user's own policy for a workspace restricts anything, instead of
// only granting.
func (p *Project) hasOwnRestrictions(root string) bool {
	path := p.ownPolicyOf(root)
	if !exists(path) {
		return false
	}
	pol, err := policy.Load(policy.Config{
		Files: []policy.File{{Layer: policy.User, Path: path}}, Workspace: root, Home: p.Home,
		Preset: emptyPreset, // presets only grant
	})
	if err != nil {
		return true
	}
	mode, modeAt := pol.Mode()
	return modeAt.Line > 0 && mode != policy.MonitorMode || pol.Settings().Filesystem.Hide != nil || pol.Settings().Filesystem.Protect != nil ||
		slices.ContainsFunc(pol.Rules(), func(r *policy.Rule) bool { return origin.Deny.Is(r.ID()) || origin.Ask.Is(r.ID()) })
}

// UnusedPolicy returns a postern.hcl between the current directory and the workspace's root, which runs
// ignore, or "".
func (p *Project) UnusedPolicy() string {
	for dir := p.Dir; dir != p.Root; dir = filepath.Dir(dir) {
		if path := filepath.Join(dir, PolicyName); exists(path) {
			return path
		}
	}
	return ""
}

// isTooBroad reports whether dir holds much more than one project, as the home directory or /tmp does.
func (p *Project) isTooBroad(dir string) bool {
	shared := []string{"/tmp", "/var/tmp", "/var", "/run", "/usr", "/etc", "/opt", "/home"}
	if runtime.GOOS == "darwin" {
		shared = append(shared, "/private", "/private/tmp", "/private/var", "/private/var/tmp", "/private/etc", "/Users", "/Volumes")
	}
	// On Windows another drive's root is not above the home.
	return fspath.Within(p.realHome, dir) || dir == filepath.Dir(dir) || slices.Contains(shared, dir)
}

// CheckRoot returns an error if the workspace is too broad to be handed to a sandbox.
func (p *Project) CheckRoot() error {
	if p.isTooBroad(p.Root) {
		return fmt.Errorf("%s can't be the workspace, as the sandbox could change everything in it; go to a project's own directory", p.Root)
	}
	return nil
}

// A PointerError says why the sandbox gets no access to the repository that a .git file points to.
type PointerError struct {
	Target string
	Reason error
}

func (e *PointerError) Error() string {
	return fmt.Sprintf(".git leads to %s, but %v", e.Target, e.Reason)
}

// findGit fills Git, GitDirs and GitProblem.
func (p *Project) findGit() {
	p.Git = gitdir.Own(p.Root)
	repo, err := gitdir.Claimed(p.Root)
	if err != nil {
		p.GitProblem = err
		return
	}
	if !fspath.Within(repo.Common, p.Root) {
		if err := p.verify(repo); err != nil {
			p.GitProblem = &PointerError{repo.Common, err}
			return
		}
		p.GitDirs = []string{repo.Common}
	}
	p.Git = repo
}

func (p *Project) verify(repo gitdir.Repository) error {
	if err := repo.Verify(p.Root); err != nil {
		return err
	}
	if p.isTooBroad(repo.Common) {
		return errors.New("that holds more than a repository")
	}
	// That sandbox may also have had write access to the other end, which the pointer would then grant for
	// good.
	if p.pointerWasOpen() {
		return errors.New("a sandbox that ran here could have written it")
	}
	return nil
}

// openMarker returns the file that identifies the last directory at Root in which a sandbox could have
// created a .git file. A .git file that exists when a run starts is read-only in the sandbox.
func (p *Project) openMarker() string { return filepath.Join(p.stateOf(p.Root), "git-open") }

func (p *Project) pointerWasOpen() bool {
	marked, err := os.ReadFile(p.openMarker())
	return err == nil && string(marked) == identity(p.Root)
}

func (p *Project) markOpenPointer() error {
	if gitdir.IsPointer(p.Root) || p.pointerWasOpen() {
		return nil
	}
	return os.WriteFile(p.openMarker(), []byte(identity(p.Root)), 0o600)
}
