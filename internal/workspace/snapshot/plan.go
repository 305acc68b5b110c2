package snapshot

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/postern/postern/internal/explain"
	"github.com/postern/postern/internal/format/gitdir"
	"github.com/postern/postern/internal/util/textfile"
)

// A Plan lists the steps that restore the history from before a run. It must be closed.
type Plan struct {
	Run Run

	store   Store
	repairs []*repair
}

// Plan works out how to undo the run whose ID starts with prefix, and changes nothing. With no prefix, it
// picks the latest run whose commits are lost, or else the latest since which any ref has moved.
func (s Store) Plan(ctx context.Context, prefix string) (*Plan, error) {
	runs, err := s.runs()
	if err != nil {
		return nil, err
	}
	runs = slices.DeleteFunc(runs, func(r Run) bool { return !strings.HasPrefix(r.ID, prefix) })
	var p *Plan
	switch {
	case len(runs) == 0 && prefix == "":
		return nil, ErrNoSnapshot
	case len(runs) == 0:
		return nil, fmt.Errorf("%w of a run %q", ErrNoSnapshot, prefix)
	case prefix == "":
		p, err = s.choose(ctx, runs)
	case slices.ContainsFunc(runs, func(r Run) bool { return r.ID != runs[0].ID }):
		return nil, fmt.Errorf("more than one run starts with %q", prefix)
	default:
		p, err = s.compare(ctx, runs[0])
	}
	if err != nil {
		return nil, err
	}
	// The record of an undo has the time of the undo.
	for _, r := range runs {
		if r.ID == p.Run.ID {
			p.Run = r
		}
	}
	saved := savedRefs + time.Now().Format("20060102-150405")
	for _, r := range p.repairs {
		if err := r.plan(p.Run.ID, saved); err != nil {
			p.Close()
			return nil, err
		}
	}
	return p, nil
}

// ErrNoSnapshot is what Plan returns if the store has no snapshot that fits.
var ErrNoSnapshot = errors.New("there is no snapshot")

// choose returns an empty plan if no run has anything to undo.
func (s Store) choose(ctx context.Context, runs []Run) (*Plan, error) {
	// Older runs that did no harm are skipped. If their commits are gone, the user has rewritten them on
	// purpose.
	suspects := runs[:1:1]
	for _, r := range runs[1:] {
		if r.Outcome == Rewritten || r.Outcome == Lost || r.Outcome == Deleted || r.Outcome == Unknown {
			suspects = append(suspects, r)
		}
	}
	if p, err := s.first(ctx, suspects, (*repair).hasLoss); p != nil || err != nil {
		return p, err
	}
	// Going past an undo would undo the undo.
	if i := slices.IndexFunc(runs, func(r Run) bool { return r.Outcome == undone }); i >= 0 {
		runs = runs[:i]
	}
	if p, err := s.first(ctx, runs, (*repair).hasChange); p != nil || err != nil {
		return p, err
	}
	return &Plan{}, nil
}

// first returns the plan for the first run in which a repository passes the test, or nil.
func (s Store) first(ctx context.Context, runs []Run, test func(*repair) bool) (*Plan, error) {
	tried := map[string]bool{}
	for _, r := range runs {
		if tried[r.snapshot] {
			continue
		}
		tried[r.snapshot] = true
		p, err := s.compare(ctx, r)
		if err != nil || slices.ContainsFunc(p.repairs, test) {
			return p, err
		}
		p.Close()
	}
	return nil, nil
}

func (s Store) compare(ctx context.Context, run Run) (*Plan, error) {
	snap, err := s.loadSnapshot(run.snapshot)
	if err != nil {
		return nil, err
	}
	p := &Plan{Run: run, store: s}
	for _, then := range snap {
		r := &repair{store: s, then: then}
		p.repairs = append(p.repairs, r)
		if err := r.compare(ctx); err != nil {
			p.Close()
			return nil, err
		}
	}
	return p, nil
}

// IsEmpty reports whether Apply has nothing to do.
func (p *Plan) IsEmpty() bool { return !slices.ContainsFunc(p.repairs, (*repair).hasSteps) }

// IsComplete reports whether everything in the snapshot can be restored.
func (p *Plan) IsComplete() bool {
	return !slices.ContainsFunc(p.repairs, func(r *repair) bool { return r.unrestorable != nil })
}

// Close removes the plan's temporary files.
func (p *Plan) Close() {
	for _, r := range p.repairs {
		for _, g := range r.scratches {
			g.remove()
		}
	}
}

// Describe returns the steps of the plan as lines that are safe for a terminal. show shortens a path.
func (p *Plan) Describe(show func(path string) string) (lines []string) {
	for _, r := range p.repairs {
		if steps := r.describe(); steps != nil {
			lines = append(lines, textfile.Printable("in "+show(r.then.Dir)+":"))
			for _, step := range steps {
				lines = append(lines, "  "+textfile.Printable(step))
			}
		}
	}
	return lines
}

// MovesCheckout reports whether the plan moves a branch that is checked out, whose files and index then differ from it.
func (p *Plan) MovesCheckout() bool {
	for _, r := range p.repairs {
		for _, c := range r.now.Checkouts {
			if c.HasIndex && slices.ContainsFunc(r.refs, func(u refUpdate) bool { return c.Head == gitdir.Symbolic+u.name && u.old != "" }) {
				return true
			}
		}
	}
	return false
}

func (r *repair) describe() (lines []string) {
	add := func(format string, args ...any) { lines = append(lines, fmt.Sprintf(format, args...)) }
	if n := len(r.objects); n > 0 {
		add("restore %s, missing or damaged", explain.Count(n, "object file"))
	}
	others := 0
	for _, u := range r.refs {
		switch {
		case !isUserRef(u.name):
			others++
		case u.old != "":
			add("move %s back to %s", describeRef(u.name), r.describeValue(u.value))
			if u.savedAs != "" {
				add("  it is now at %s, which is kept as %s", r.describeValue(u.old), u.savedAs)
			}
		case u.origin != u.name:
			add("restore %s as %s, at %s", describeRef(u.origin), describeRef(u.name), r.describeValue(u.value))
		default:
			add("restore %s at %s", describeRef(u.name), r.describeValue(u.value))
		}
	}
	if others > 0 {
		add("restore %s, such as remote-tracking branches", explain.Count(others, "other ref"))
	}
	for _, e := range slices.Backward(r.stash) {
		add("restore the stash entry %s (%.72s)", abbreviate(e.ID), e.Message)
	}
	for _, key := range sortedKeys(r.heads) {
		add("point %s at %s", path.Join(key, "HEAD"), r.describeValue(r.heads[key].Head))
	}
	for _, key := range sortedKeys(r.indexes) {
		add("rebuild %s from HEAD, with nothing staged", path.Join(key, "index"))
	}
	if n := len(r.config.added); n > 0 {
		add("restore %s in config", explain.Count(n, "setting"))
	}
	if r.config.omitted != nil {
		add("leave out the settings that could run a program: %s", strings.Join(r.config.omitted, ", "))
	}
	for _, what := range r.unrestorable {
		add("can't restore %s: some of its objects are damaged or were not kept", what)
	}
	if r.unrestorable != nil && !slices.Equal(r.then.Alternates, r.now.Alternates) && r.then.Alternates != nil {
		add("objects were borrowed from %s; if that is yours, list it in objects/info/alternates and undo again", strings.Join(r.then.Alternates, ", "))
	}
	return lines
}

func describeRef(name string) string {
	if short, ok := strings.CutPrefix(name, "refs/heads/"); ok {
		return "branch " + short
	} else if short, ok := strings.CutPrefix(name, "refs/tags/"); ok {
		return "tag " + short
	}
	return name
}

func (r *repair) describeValue(value string) string {
	if target, ok := strings.CutPrefix(value, gitdir.Symbolic); ok {
		return describeRef(target)
	} else if subject := r.subjects[value]; subject != "" {
		return fmt.Sprintf("%s (%.72s)", abbreviate(value), subject)
	}
	return abbreviate(value)
}

func abbreviate(id string) string { return id[:10] }
