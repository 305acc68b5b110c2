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
	// A policy that does not load must not prevent an undo.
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
func (r *runner) snapshotHistory() error {
	if hasRepository := r.Project.GitProblem == nil; !hasRepository || r.opts.Review.On || r.settings.Filesystem.ReadOnly {
		return nil
	}
	// The snapshot is taken while the sandbox is built.
	var background sync.WaitGroup
	var rec *snapshot.Recording
	var err error
	background.Go(func() { rec, err = snapshotStore(r.Project, r.Writable).Begin(r.ID, r.Project.Git.Common) })
	end := sync.OnceValue(func() snapshot.Outcome {
		if background.Wait(); rec != nil && err == nil {
			return rec.End()
		}
		return snapshot.Unknown
	})
	r.Defer("snapshot files", func() { end() })
	r.onStart = append(r.onStart, func(*sandbox.Command) error {
		background.Wait()
		if printNow(snapshotNotes(rec, err)...); rec != nil && err == nil {
			background.Go(func() { r.Logger.Debug("pruned the snapshots", "error", rec.Prune()) })
		}
		r.Defer("snapshot", func() {
			const advice = "\n  to see what can be restored: postern undo --run "
			if outcome := end(); outcome == snapshot.Deleted {
				r.Tell("the git repository was deleted during this run" + advice + r.ID)
			} else if outcome == snapshot.Lost {
				r.Tell("commits from before this run have been deleted" + advice + r.ID)
			}
		})
		return nil
	})
	return nil
}

func snapshotNotes(rec *snapshot.Recording, err error) []string {
	const mebibyte = 1 << 20
	switch {
	case err != nil:
		return []string{textfile.Printable(fmt.Sprintf("can't take a snapshot of the repository, so postern undo won't cover this run: %v", err))}
	case rec == nil:
	case rec.Skipped > 0:
		return []string{fmt.Sprintf("postern undo won't cover %d MiB of git's objects, which could be neither linked nor copied\n"+
			"  to cover them, set XDG_STATE_HOME to a directory on the repository's file system", (rec.Skipped+mebibyte-1)/mebibyte)}
	case rec.Linked > 0:
		return []string{fmt.Sprintf("postern undo keeps %d MiB of git's objects as hard links, which survive being deleted but not being overwritten",
			(rec.Linked+mebibyte-1)/mebibyte)}
	}
	return nil
}
