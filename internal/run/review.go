package run

import (
	"fmt"
	"slices"
	"strings"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/explain"
	"github.com/postern/postern/internal/util/fspath"
	"github.com/postern/postern/internal/workspace/changeset"
	"github.com/postern/postern/internal/workspace/commits"
	"github.com/postern/postern/sandbox"
)

// ReviewOptions are the flags that hold a run's changes to the workspace until the user applies them.
type ReviewOptions struct {
	On      bool
	Inherit bool   // Inherit starts the run with the changes that are held for an earlier one.
	From    string // From is that earlier run, or "" for the latest.
	Keep    bool   // Keep leaves the earlier run's changes held too.
}

// holdChanges mounts overlays on the workspace, so that the changes go to a change set.
func (r *runner) holdChanges() error {
	if !r.opts.Review.On {
		return nil
	}
	var parent *changeset.Set
	if r.opts.Review.Inherit {
		changeset.Sweep(r.Project.State())
		name, err := changeset.Find(r.Project.State(), r.opts.Review.From)
		if err == nil {
			parent, err = name.Open()
		}
		if err != nil {
			return err
		}
		r.Defer("inherited changes", parent.Close)
	}
	set, err := changeset.New(r.Project.State(), r.ID, changeset.Review, r.workspaceRoots())
	if err != nil {
		return err
	}
	started := false
	r.Defer("change set", func() {
		if !started {
			_ = set.Remove()
		}
		set.Close()
	})
	if parent != nil {
		err = set.Inherit(parent)
	}
	if err == nil {
		err = commits.Begin(set, parent, r.Project.Git)
	}
	if err != nil {
		return err
	}
	for i, root := range set.Roots {
		r.layout.Overlays = append(r.layout.Overlays, sandbox.Overlay{Path: root, Upper: set.Upper(i), Work: set.Work(i)})
	}
	r.onStart = append(r.onStart, func(*sandbox.Command) error {
		r.informNow(r.earlierWork()...)
		printNow(r.directWrites()...)
		if err := set.Begin(); err != nil {
			return err
		}
		r.DeferErr("review", func() error { return r.seal(set) })
		if started = true; parent != nil && !r.opts.Review.Keep {
			return parent.Remove()
		}
		return nil
	})
	return nil
}

// earlierWork warns that earlier runs' changes are still held, and that this run won't see them.
func (r *runner) earlierWork() []string {
	if r.opts.Review.Inherit {
		return nil
	}
	names, _ := changeset.List(r.Project.State())
	names = slices.DeleteFunc(names, func(n changeset.Name) bool { return !n.AwaitsReview() })
	if len(names) == 0 {
		return nil
	}
	latest := names[len(names)-1].Run
	runs := "run " + latest
	if len(names) > 1 {
		runs += " and " + explain.Count(len(names)-1, "earlier run")
	}
	return []string{fmt.Sprintf("the work of %s is still held, and this run starts without it\n"+
		"  to go on from it instead: postern run --continue=%s; to see it: postern diff --run %[2]s", runs, latest)}
}

// directWrites warns of the writable paths outside the workspace, which are not under review.
func (r *runner) directWrites() []string {
	var direct []string
	for _, path := range r.settings.Filesystem.Write {
		if target, _ := fspath.Real(path); !fspath.WithinAny(target, r.workspaceRoots()) {
			direct = append(direct, r.Project.Show(path))
		}
	}
	if direct == nil {
		return nil
	}
	return []string{"only the workspace is under review; writes to " + strings.Join(direct, ", ") + " are not held"}
}

// seal closes the list of held changes, tells the user of it, and logs each file.
func (r *runner) seal(set *changeset.Set) error {
	if err := set.Seal(); err != nil {
		return fmt.Errorf("can't list the run's changes, which are still held: %w", err)
	}
	if len(set.Changes) == 0 {
		return set.Remove()
	}
	r.Tell(fmt.Sprintf("held for review: %s\n  to see them: postern diff; then postern apply, or postern discard", CountHeld(r.Project, set, r.Writable...)))
	if !r.Initial.Recording().File {
		return nil
	}
	for _, c := range set.Changes {
		if _, inGit := c.InGitDir(); inGit || c.New.Type == changeset.Dir && c.Old.Type == "" || c.Old.Type == changeset.Dir && c.New.Type == "" {
			continue
		}
		e := audit.Event{Kind: audit.File, Path: string(c.Path), Change: audit.Modified, Message: "held for review"}
		if c.Old.Type == "" {
			e.Change = audit.Created
		} else if c.New.Type == "" {
			e.Change = audit.Deleted
		}
		if _, err := r.Record(e); err != nil {
			return err
		}
	}
	return nil
}
