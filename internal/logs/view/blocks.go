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
)

// monitored marks what no rule allows, and went out all the same.
const monitored = "let out by monitor mode"

// Blocks prints refusals by destination, each with the line that would allow it.
type Blocks struct {
	Out io.Writer
	// Empty is printed if there was no event.
	Empty string

	groups groups
}

// Add counts a refusal, or something that only monitor mode let out.
func (b *Blocks) Add(rec *audit.Record) { b.groups.add(&rec.Event) }

// End prints the table.
func (b *Blocks) End() {
	all := b.groups.finish()
	if len(all) == 0 {
		fmt.Fprintln(b.Out, b.Empty)
		return
	}
	layout, today := time.TimeOnly, time.Now().Format(time.DateOnly)
	for _, g := range all {
		if g.last.Local().Format(time.DateOnly) != today {
			layout = time.DateTime
			break
		}
	}
	// Rows are made twice: escaped, they can be several times the size of their groups.
	header := []string{"COUNT", "LAST", "DESTINATION", "PROGRAM", "WHY"}
	row := func(g *group, e *audit.Event) []string {
		return []string{strconv.Itoa(g.count), g.last.Local().Format(layout), g.destination(*e), g.askers(), join(prefixed("client ", e.Client), why(e))}
	}
	widths := make(columns, len(header))
	widths.fit(header)
	for _, g := range all {
		widths.fit(row(g, new(g.sample())))
	}
	widths.print(b.Out, header)
	for _, g := range all {
		e := g.sample()
		widths.print(b.Out, row(g, &e))
		if fix := fixFor(&e); fix != "" {
			fmt.Fprintln(b.Out, pad("", widths[0])+fix)
		}
	}
	if b.groups.dropped > 0 {
		fmt.Fprintf(b.Out, "and %d more, to rarer destinations; the counts above may be short, so narrow it with --host or --since\n", b.groups.dropped)
	}
}

func (g *group) destination(e audit.Event) string {
	switch {
	case e.Kind == audit.File:
		return "file " + explain.Subject(&e)
	case e.Kind == audit.Exec && (!g.otherRequest || e.Path == ""):
		return "exec " + g.command
	case e.Kind == audit.Exec:
		return "exec " + explain.Subject(&e)
	}
	if g.otherPort {
		e.Port = 0
	}
	if g.otherRequest {
		e.Method, e.Path = "", ""
	}
	if e.Type == "SRV" || e.Type == "TXT" {
		return explain.Subject(&e) + " (" + e.Type + ")"
	}
	return explain.Subject(&e)
}

func (g *group) askers() string {
	if len(g.programs) > maxPrograms {
		return strings.Join(g.programs[:maxPrograms], ", ") + ", …"
	}
	return cmp.Or(strings.Join(g.programs, ", "), "-")
}

// onTrial reports whether a rule that only monitors would have stopped the event.
func onTrial(e *audit.Event) bool { return e.Decision == audit.Monitor && e.Reason == audit.ByRule }

func why(e *audit.Event) string {
	if onTrial(e) {
		return describeDecision(e)
	} else if e.Decision == audit.Monitor {
		return monitored + prefixed(": ", e.Message)
	}
	return cmp.Or(explain.Why(e), string(e.Reason))
}

func fixFor(e *audit.Event) string {
	if explain.IsReverse(e) {
		return ""
	}
	return explain.Fix(e)
}
