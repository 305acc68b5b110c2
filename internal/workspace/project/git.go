package project

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/postern/postern/internal/format/gitdir"
	"github.com/postern/postern/internal/util/fspath"
)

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
