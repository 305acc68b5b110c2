package view

import (
	"cmp"
	"fmt"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/explain"
)

// maxShown is how many characters of a command line a row has. --json and --csv have them all.
const maxShown = 400

// describeExec puts the sandbox's own words last, where they can't pass for postern's.
func describeExec(e *audit.Event) (word, target, detail string) {
	word, target = "start", e.Path
	if e.Decision != "" && e.Decision != audit.Allow {
		word = string(e.Decision)
	}
	line := explain.CommandLine(e.Args)
	if short := fmt.Sprintf("%.*s", maxShown, line); short != line {
		line = short + "…"
	}
	if target == "" { // a line that an agent's hook was asked about
		target, line = explain.Subject(e), ""
	}
	return word, target, join(explain.Why(e), prefixed("pid ", number(e.PID)), prefixed("from ", e.Program), prefixed("$ ", line))
}

func describeFile(e *audit.Event) (word, target, detail string) {
	word, change := cmp.Or(string(e.Change), string(e.Decision)), ""
	if e.Decision != "" && e.Decision != audit.Allow {
		word, change = string(e.Decision), string(e.Change)
	}
	return word, e.Path, join(change, explain.Why(e), prefixed("from ", e.Program))
}
