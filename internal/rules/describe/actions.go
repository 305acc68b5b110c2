package describe

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/postern/postern/internal/util/syntax"
	"github.com/postern/postern/policy"
)

// commands adds one entry for the patterns of a list that share a line.
func (l *listing) commands() {
	verbs := map[policy.Verdict]string{policy.Allow: "allows", policy.Ask: "asks about", policy.Deny: "denies"}
	rules := l.pol.CommandRules()
	for len(rules) > 0 {
		first := rules[0]
		var patterns []string
		rules = slices.DeleteFunc(rules, func(r policy.CommandRule) bool {
			together := r.Verdict == first.Verdict && r.Position == first.Position
			if together {
				patterns = append(patterns, quote(r.Pattern))
			}
			return together
		})
		l.add("commands", "", verbs[first.Verdict]+" the commands: "+strings.Join(patterns, ", "), first.Position)
	}
}

// resources cites the layer that is strictest, and not the last.
func (l *listing) resources() {
	r := l.pol.Resources()
	if r.Memory > 0 {
		l.add("resources", "", "limits memory to "+bytes(r.Memory), lastWith(l.sources["resources.memory"], r.Memory, syntax.ParseSize))
	}
	if r.Processes > 0 {
		l.add("resources", "", fmt.Sprintf("limits processes and threads to %d", r.Processes),
			lastWith(l.sources["resources.processes"], strconv.Itoa(r.Processes), verbatim))
	}
	if r.Time > 0 {
		l.add("resources", "", "ends a run after "+duration(r.Time), lastWith(l.sources["resources.time"], r.Time, syntax.ParseDuration))
	}
}

// lastWith returns where a value is last written.
func lastWith[T comparable](items []item, value T, parse func(string) (T, bool)) policy.Position {
	for _, it := range slices.Backward(items) {
		if v, ok := parse(it.text); ok && v == value {
			return it.at
		}
	}
	return policy.Position{}
}

func verbatim(text string) (string, bool) { return text, true }

func (l *listing) recording() {
	r := l.pol.Recording()
	if r.Exec {
		l.add("audit", "", "records the programs that are started", lastWith(l.sources["audit.record"], "exec", verbatim))
	}
	if r.File {
		l.add("audit", "", "records the files that change", lastWith(l.sources["audit.record"], "file", verbatim))
	}
	if r.Arguments {
		l.add("audit", "", "records programs' arguments", lastWith(l.sources["audit.arguments"], "true", verbatim))
	}
	if r.NoArguments {
		l.add("audit", "", "leaves programs' arguments out of the log", lastWith(l.sources["audit.arguments"], "false", verbatim))
	}
}

func (l *listing) exports() {
	for _, e := range l.pol.Exports() {
		text := "sends every event to " + e.Syslog
		if e.OTLP != "" {
			text = "sends every event to " + schemeAndHost(strings.TrimSuffix(e.OTLP, "/v1/logs"))
		}
		if e.Token != nil {
			text = withoutArguments(fmt.Sprintf("%s with %s", text, e.Token), *e.Token)
		}
		l.add("export", e.Name, text, e.At)
	}
}
