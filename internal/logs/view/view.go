// Package view filters a log's events and prints them as a table, JSON or CSV.
//
// An event's text may have been chosen by the sandbox. Every view escapes it, so that it can't control a
// terminal or run as a spreadsheet formula.
package view

import "github.com/postern/postern/audit"

// A View prints events in one format. It ignores write errors, so give it a bufio.Writer and check Flush.
type View interface {
	// Add takes the next event, and keeps no pointer to it.
	Add(*audit.Record)
	// End prints whatever had to wait for the last event.
	End()
}
