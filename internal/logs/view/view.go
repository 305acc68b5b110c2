// Package view selects a log's events and prints them, for people and for programs.
//
// An event's text may be the sandbox's own choice. No view lets it act on a
// terminal or in a spreadsheet.
package view

import "github.com/postern/postern/audit"

// A View prints events in one format. It leaves write errors to its writer's owner.
type View interface {
	// Add takes the next event, and keeps no pointer to it.
	Add(*audit.Record)
	// End prints whatever had to wait for the last event.
	End()
}
