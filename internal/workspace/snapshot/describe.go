package snapshot

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/postern/postern/internal/explain"
	"github.com/postern/postern/internal/format/gitdir"
	"github.com/postern/postern/internal/util/textfile"
)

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
