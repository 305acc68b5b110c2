package run

import (
	"fmt"
	"sync"

	"github.com/postern/postern/internal/util/environ"
	"github.com/postern/postern/internal/util/textfile"
	"github.com/postern/postern/internal/workspace/project"
	"github.com/postern/postern/internal/workspace/snapshot"
	"github.com/postern/postern/sandbox"
)

// Snapshots returns the store of a workspace's snapshots, for use outside a run.
func Snapshots(p *project.Project) snapshot.Store {
	writable := append([]string{p.Root, p.HomeStore()}, p.GitDirs...)
	// A policy that does not load must not stand in the way of an undo.
	if pol, err := p.Load(project.Flags{}); err == nil {
		granted, _ := p.Writable(pol)
		writable = append(writable, granted...)
	}
	return snapshotStore(p, writable)
}

func snapshotStore(p *project.Project, writable []string) snapshot.Store {
	return snapshot.Store{
		State: p.State(),
		Git:   sync.OnceValues(func() (string, bool) { return environ.LookPath(p.SafeEnvironment(writable), "git") }),
	}
}

// snapshotHistory records the repository for postern undo, and says at the end if the run has lost some of it.
// A snapshot that fails does not stop the run, or one sandbox could keep all later ones from starting.
func (s *session) snapshotHistory(*sandbox.Layout) (d duty, err error) {
	granted := s.project.GitProblem == nil
	if s.Review.On || s.policy.Filesystem().ReadOnly || !granted {
		return d, nil
	}
	var background sync.WaitGroup
	begin := sync.OnceValues(func() (*snapshot.Recording, error) {
		return snapshotStore(s.project, s.writable).Begin(s.id, s.project.Git.Common)
	})
	// This goes on while the sandbox is built.
	background.Go(func() { _, _ = begin() })
	end := sync.OnceValue(func() snapshot.Outcome {
		background.Wait()
		if r, err := begin(); r != nil && err == nil {
			return r.End()
		}
		return snapshot.Unknown
	})
	d.notes = func() []string { return snapshotNotes(begin()) }
	d.start = func(*sandbox.Command) error {
		if r, err := begin(); r != nil && err == nil {
			background.Go(func() { s.Logger.Debug("pruned the snapshots", "error", r.Prune()) })
		}
		return nil
	}
	d.end = func() error {
		const advice = "\n  to see what can be restored: postern undo --run "
		switch end() {
		case snapshot.Deleted:
			s.notices.tell("the git repository was deleted during this run" + advice + s.id)
		case snapshot.Lost:
			s.notices.tell("commits from before this run have been deleted" + advice + s.id)
		default:
		}
		return nil
	}
	d.close = func() { end() }
	return d, nil
}

func snapshotNotes(r *snapshot.Recording, err error) []string {
	const mebibyte = 1 << 20
	switch {
	case err != nil:
		return []string{textfile.Printable(fmt.Sprintf("can't take a snapshot of the repository, so postern undo won't cover this run: %v", err))}
	case r == nil:
	case r.Skipped > 0:
		return []string{fmt.Sprintf("postern undo won't cover %d MiB of git's objects, which could be neither linked nor copied\n"+
			"  to cover them, set XDG_STATE_HOME to a directory on the repository's file system", (r.Skipped+mebibyte-1)/mebibyte)}
	case r.Linked > 0:
		return []string{fmt.Sprintf("postern undo keeps %d MiB of git's objects as hard links, which survive being deleted but not being overwritten",
			(r.Linked+mebibyte-1)/mebibyte)}
	}
	return nil
}
