package view

import (
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/explain"
	"github.com/postern/postern/internal/util/textfile"
)

// targetWidth is fixed, because each row is printed before the next one is known.
const targetWidth = 36

// A Table prints a row for each event, under a heading for each day.
type Table struct {
	Out io.Writer
	// Runs adds a column for the run.
	Runs bool
	// Fixes adds advice on how to allow a refusal, the first time that each piece of advice applies.
	Fixes bool
	// Empty is printed if there was no event.
	Empty string

	day   string
	fixes map[string]bool
}

// Add prints an event's row.
func (t *Table) Add(rec *audit.Record) {
	e := &rec.Event
	local := e.Time.Local()
	if day := local.Format(time.DateOnly); day != t.day {
		t.day = day
		t.row(day, "RUN", "KIND", "WHAT", "TARGET", "DETAIL")
	}
	r := Describe(e)
	t.row(local.Format("15:04:05.000"), e.Run, r.Kind, r.Word, r.Target, r.Detail)
	if !t.Fixes {
		return
	}
	if fix := explain.Fix(e); fix != "" && !t.fixes[fix] {
		if t.fixes == nil || len(t.fixes) == maxGroups {
			t.fixes = map[string]bool{}
		}
		t.fixes[fix] = true
		fmt.Fprintf(t.Out, "%14s%s\n", "", fix)
	}
}

// End prints Empty if there was no event.
func (t *Table) End() {
	if t.day == "" {
		fmt.Fprintln(t.Out, t.Empty)
	}
}

func (t *Table) row(when, run, kind, word, target, detail string) {
	line := pad(when, 12)
	if t.Runs {
		line += pad(run, 8)
	}
	line += pad(kind, 9) + pad(word, 8)
	if target != "" {
		line += pad(target, targetWidth)
	}
	fmt.Fprintln(t.Out, strings.TrimRight(line+textfile.Printable(detail), " "))
}
