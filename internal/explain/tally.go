package explain

import (
	"fmt"
	"io"

	"github.com/postern/postern/audit"
)

// A Tally groups refusals that one change would mend. It is not safe for
// concurrent use.
type Tally struct {
	// Limit bounds the number of groups; the rest are only counted.
	Limit int

	groups  []*group
	byKey   map[string]*group
	omitted int
}

type group struct {
	event audit.Event
	count int
}

// Add counts an event, and reports whether it is the first of its group.
func (t *Tally) Add(e *audit.Event) bool {
	key := e.Host + ActionKey(e) + e.Credential + " " + string(e.Reason) + " " + Fix(e)
	if g := t.byKey[key]; g != nil {
		g.count += e.Times()
		return false
	}
	if len(t.groups) == t.Limit {
		t.omitted += e.Times()
		return false
	}
	if t.byKey == nil {
		t.byKey = map[string]*group{}
	}
	g := &group{*e, e.Times()}
	t.byKey[key], t.groups = g, append(t.groups, g)
	return true
}

// Total returns how many events were added.
func (t *Tally) Total() int {
	n := t.omitted
	for _, g := range t.groups {
		n += g.count
	}
	return n
}

// Print writes each group and its fix, in the order in which they first happened.
func (t *Tally) Print(w io.Writer, indent string) {
	for _, g := range t.groups {
		times := ""
		if g.count > 1 {
			times = fmt.Sprintf(" (%d times)", g.count)
		}
		fmt.Fprintf(w, "%s%s%s: %s\n", indent, Subject(&g.event), times, Why(&g.event))
		if fix := Fix(&g.event); fix != "" {
			fmt.Fprintf(w, "%s  %s\n", indent, fix)
		}
	}
	if t.omitted > 0 {
		fmt.Fprintf(w, "%sand %d more\n", indent, t.omitted)
	}
}
