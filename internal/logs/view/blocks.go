package view

import (
	"cmp"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/explain"
	"github.com/postern/postern/internal/logs/summary"
)

// monitored marks an event that no rule allows, but that monitor mode let through.
const monitored = "let out by monitor mode"

// maxGroups is how many destinations a view holds in memory.
const maxGroups = 10000

// Blocks prints refusals grouped by destination, each group with advice on how to allow it.
type Blocks struct {
	Out io.Writer
	// Empty is printed if there was no event.
	Empty string

	counter summary.Counter
}

// Add counts an event. The counts are exact only if Add also gets the events that were allowed.
func (b *Blocks) Add(rec *audit.Record) {
	b.counter.Groups.Max = maxGroups
	b.counter.Add(&rec.Event)
}

// End prints the table.
func (b *Blocks) End() {
	totals, all := b.counter.Totals(), b.counter.Groups.ByCount()
	unlisted := totals.Blocked + totals.Monitored
	if unlisted == 0 {
		fmt.Fprintln(b.Out, b.Empty)
		return
	}
	layout, today := time.TimeOnly, time.Now().Format(time.DateOnly)
	for g := range all {
		if g.Last.Local().Format(time.DateOnly) != today {
			layout = time.DateTime
			break
		}
	}
	// Each row is built twice and not kept, because escaping can make it several times the size of its group.
	header := []string{"COUNT", "LAST", "DESTINATION", "PROGRAM", "WHY"}
	row := func(g *summary.Group) []string {
		return []string{
			strconv.Itoa(g.Count), g.Last.Local().Format(layout), Destination(g),
			cmp.Or(strings.Join(g.Programs, ", "), "-"), join(prefixed("client ", g.Event.Client), why(&g.Event)),
		}
	}
	widths := make(columns, len(header))
	widths.fit(header)
	for g := range all {
		widths.fit(row(&g))
	}
	widths.print(b.Out, header)
	for g := range all {
		unlisted -= g.Count
		widths.print(b.Out, row(&g))
		if fix := explain.Fix(&g.Event); fix != "" {
			fmt.Fprintln(b.Out, pad("", widths[0])+fix)
		}
	}
	if unlisted > 0 {
		fmt.Fprintf(b.Out, "and %d more, to rarer destinations; the counts above may be short, so narrow it with --host or --since\n", unlisted)
	}
}

// Destination returns a group's subject, with "exec" or "file" in front if it is not a host.
func Destination(g *summary.Group) string {
	if explain.IsAction(&g.Event) {
		return string(g.Event.Kind) + " " + g.Subject()
	}
	return g.Subject()
}

// byMonitoringRule reports whether a rule that only monitors would have stopped the event.
func byMonitoringRule(e *audit.Event) bool {
	return e.Decision == audit.Monitor && e.Reason == audit.ByRule
}

func why(e *audit.Event) string {
	if byMonitoringRule(e) {
		return describeDecision(e)
	} else if e.Decision == audit.Monitor {
		return monitored + prefixed(": ", e.Message)
	}
	return cmp.Or(explain.Why(e), string(e.Reason))
}
