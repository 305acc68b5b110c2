package suggest

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/logs/summary"
	"github.com/postern/postern/policy"
)

const (
	maxOmitted = 1000 // how many are kept for each reason
	maxShown   = 20
)

// A reason says why a draft has no rule for some traffic.
type reason int

const (
	denied reason = iota
	guarded
	rejected
	held
	restricted
	unmatched
	faulted
	keyed
	redirected
	forwarded
	lookedInto
	unwritable
	overflow
	idle
	lookedUp
	covered
	reasons
)

func (r reason) heading() string {
	return [reasons]string{
		denied:     "Not granted, as a deny rule refused it:",
		guarded:    "Not granted, as its address is not public:",
		rejected:   "Not granted, as it was rejected when asked about:",
		held:       "Not granted, as an ask rule wanted an answer each time:",
		restricted: "Not granted, as the policy now has a rule against it:",
		unmatched:  "Not granted, as it was blocked for want of a rule or an answer. If it is needed, use postern allow:",
		faulted:    "Refused for a reason that no host rule would change:",
		keyed:      "Not granted, as it went with a credential that the policy no longer has. Put that block back:",
		redirected: "Not granted, as only a redirect led there:",
		forwarded:  "Not granted: questions that need forward in a dns block:",
		lookedInto: "Not granted, as a rule for its path would allow more than a matcher, or a git, graphql or mcp block. Put it in one:",
		unwritable: "Not granted, as no rule can spell its method or path without a wildcard:",
		overflow:   "Not granted, as there was too much to list:",
		idle:       "Not granted, as it was connected to and sent no request:",
		lookedUp:   "Not granted, as it was only looked up:",
		covered:    "Allowed already, by rules that are not repeated here:",
	}[r]
}

// breaksRun reports whether traffic left out for this reason went out before, but would be blocked under the
// draft.
func (r reason) breaksRun() bool {
	return r == keyed || r == redirected || r == forwarded || r == lookedInto || r == unwritable || r == overflow
}

type omissions [reasons]struct {
	items map[omitted]*example
	more  bool
}

type omitted struct {
	target         policy.Target
	method, detail string
}

// An example stands for all the attempts that differ from it only in their path.
type example struct {
	*summary.Attempt
	others bool
}

func (o *omissions) add(why reason, a *summary.Attempt, detail string) {
	list, k := &o[why], omitted{a.Target, a.Method, detail}
	if why == covered {
		k.method = ""
	}
	switch first := list.items[k]; {
	case first != nil:
		first.others = first.others || first.Path != a.Path
	case len(list.items) == maxOmitted:
		list.more = true
	case list.items == nil:
		list.items = map[omitted]*example{k: {Attempt: a}}
	default:
		list.items[k] = &example{Attempt: a}
	}
}

// lines lists what was left out for one reason, skipping the examples for which moot returns true.
func (o *omissions) lines(why reason, moot func(*example) bool) []string {
	var lines []string
	for k, e := range o[why].items {
		if moot(e) {
			continue
		}
		line := fmt.Sprintf("%.300s", e)
		if why == covered {
			line = k.target.String()
		} else if e.others {
			line += " and other paths"
		}
		if k.detail != "" {
			line += fmt.Sprintf(" (%.100s)", k.detail)
		}
		lines = append(lines, line)
	}
	slices.Sort(lines)
	if len(lines) > maxShown || o[why].more {
		lines = append(lines[:min(len(lines), maxShown)], "and more; postern log has them all")
	}
	return lines
}

// describeOmissions returns a paragraph for each reason, and the headings of those that would block a rerun.
func (d *Drafter) describeOmissions(final *policy.Policy) (paragraphs [][]string, warnings []string) {
	// Most lookups and connections only lead up to traffic that is listed elsewhere, and need no line of
	// their own.
	told := map[policy.Host]bool{}
	for why := range reasons {
		for k, e := range d.omitted[why].items {
			if e.Kind != audit.DNS && !e.Carrier {
				told[k.target.Host] = true
			}
		}
	}
	followed := d.followedRules()
	for why := range reasons {
		lines := d.omitted.lines(why, func(e *example) bool {
			granted := decide(final, e.Attempt).Verdict == policy.Allow
			switch why {
			case lookedUp, idle:
				return granted || told[e.Target.Host]
			case covered:
				return e.Kind == audit.DNS
			case redirected:
				return followed[e.Rule]
			case unmatched, unwritable:
				return granted && !e.others || e.Kind == audit.DNS && told[e.Target.Host]
			default:
				return false
			}
		})
		if lines == nil {
			continue
		}
		if why.breaksRun() {
			warnings = append(warnings, why.heading()+" "+some(lines))
		}
		for i := range lines {
			lines[i] = "  " + lines[i]
		}
		paragraphs = append(paragraphs, append([]string{why.heading()}, lines...))
	}
	return paragraphs, warnings
}

// followedRules returns the logged rules that followed redirects, and whose replacements in the draft must do
// so too.
func (d *Drafter) followedRules() map[string]bool {
	ids := slices.Collect(maps.Values(d.redirected))
	followed := map[string]bool{}
	for _, n := range d.needs {
		if n.tunnels == 0 && n.rule != "" && slices.Contains(ids, n.rule) {
			followed[n.rule] = true
		}
	}
	return followed
}

// some joins the first few items, and says how many more there are.
func some(items []string) string {
	const few = 5
	if len(items) > few {
		return fmt.Sprintf("%s and %d more", strings.Join(items[:few], ", "), len(items)-few)
	}
	return strings.Join(items, ", ")
}

func compareTargets(a, b policy.Target) int {
	return cmp.Or(cmp.Compare(a.Host.String(), b.Host.String()), cmp.Compare(a.Port, b.Port))
}
