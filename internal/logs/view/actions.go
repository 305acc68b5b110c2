package view

import (
	"cmp"
	"fmt"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/explain"
)

// maxShown is how many characters of a command line a row shows. --json and --csv show all of it.
const maxShown = 400

// describeExec puts the sandbox's text last, where it can't be mistaken for postern's.
func describeExec(e *audit.Event) (word, target, detail string) {
	word, target = "start", e.Path
	if e.Decision != "" && e.Decision != audit.Allow {
		word = string(e.Decision)
	}
	line := explain.Shorten(explain.CommandLine(e.Args), maxShown)
	if target == "" { // an agent's hook was asked about a shell line, so there is no path
		target, line = explain.Subject(e), ""
	}
	pid := ""
	if e.PID != 0 {
		pid = fmt.Sprint("pid ", e.PID)
	}
	return word, target, join(explain.Why(e), pid, prefixed("from ", e.Program), prefixed("$ ", line))
}

func describeFile(e *audit.Event) (word, target, detail string) {
	word, change := cmp.Or(string(e.Change), string(e.Decision)), ""
	if e.Decision != "" && e.Decision != audit.Allow {
		word, change = string(e.Decision), string(e.Change)
	}
	return word, e.Path, join(change, explain.Why(e), prefixed("from ", e.Program))
}
