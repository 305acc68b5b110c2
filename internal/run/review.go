package run

import (
	"errors"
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

// ReviewOptions are the flags of run that hold changes back.
type ReviewOptions struct {
	On bool
	// Inherit has the run begin with the changes held for the run From, or the latest.
	Inherit bool
	From    string
	// Keep leaves those held as they are, too.
	Keep bool
}

// holdChanges lays overlays on the workspace.
func (s *session) holdChanges(l *sandbox.Layout) (d duty, err error) {
	if !s.Review.On {
		return d, nil
	}
	var parent *changeset.Set
	if s.Review.Inherit {
		changeset.Sweep(s.project.State())
		name, err := changeset.Find(s.project.State(), s.Review.From)
		if err == nil {
			parent, err = name.Open()
		}
		if err != nil {
			return d, err
		}
	}
	set, err := changeset.New(s.project.State(), s.id, changeset.Review, s.workspaceRoots())
	if err == nil {
		if parent != nil {
			err = set.Inherit(parent)
		}
		if err == nil {
			err = commits.Begin(set, parent, s.project.Git)
		}
		if err != nil {
			err = errors.Join(err, set.Remove())
		}
	}
	if err != nil {
		if parent != nil {
			parent.Close()
		}
		return d, err
	}
	for i, root := range set.Roots {
		l.Overlays = append(l.Overlays, sandbox.Overlay{Path: root, Upper: set.Upper(i), Work: set.Work(i)})
	}
	started := false
	d.notes = func() []string { return append(s.earlierWork(), s.directWrites()...) }
	d.start = func(*sandbox.Command) error {
		if err := set.Begin(); err != nil {
			return err
		}
		if started = true; parent != nil && !s.Review.Keep {
			return parent.Remove()
		}
		return nil
	}
	d.end = func() error {
		if !started {
			return nil
		}
		return s.seal(set)
	}
	d.close = func() {
		if !started {
			_ = set.Remove()
		}
		if set.Close(); parent != nil {
			parent.Close()
		}
	}
	return d, nil
}

// earlierWork tells a run that starts afresh of the work that it does not see.
func (s *session) earlierWork() []string {
	if s.Review.Inherit {
		return nil
	}
	names, _ := changeset.List(s.project.State())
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

func (s *session) directWrites() []string {
	var direct []string
	for _, path := range s.policy.Filesystem().Write {
		if target, _ := realPath(path); !fspath.WithinAny(target, s.workspaceRoots()) {
			direct = append(direct, s.project.Show(path))
		}
	}
	if direct == nil {
		return nil
	}
	return []string{"only the workspace is under review; writes to " + strings.Join(direct, ", ") + " are not held"}
}

// seal logs the changes that are held, and tells of them.
func (s *session) seal(set *changeset.Set) error {
	if err := set.Seal(); err != nil {
		return fmt.Errorf("can't list the run's changes, which are still held: %w", err)
	}
	if len(set.Changes) == 0 {
		return set.Remove()
	}
	s.notices.tell(fmt.Sprintf("held for review: %s\n  to see them: postern diff; then postern apply, or postern discard", CountHeld(s.project, set, s.writable...)))
	files := slices.DeleteFunc(slices.Clone(set.Changes), func(c changeset.Change) bool {
		_, inGit := c.InGitDir()
		return inGit || c.New.Type == changeset.Dir && c.Old.Type == "" || c.Old.Type == changeset.Dir && c.New.Type == ""
	})
	for _, c := range files {
		e := audit.Event{Kind: audit.File, Path: string(c.Path), Change: audit.Modified, Message: "held for review"}
		if c.Old.Type == "" {
			e.Change = audit.Created
		} else if c.New.Type == "" {
			e.Change = audit.Deleted
		}
		if s.policy.Recording().File {
			if _, err := s.record(e); err != nil {
				return err
			}
		}
	}
	return nil
}
