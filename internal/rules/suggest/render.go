package suggest

import (
	"fmt"
	"slices"
	"strings"

	"github.com/postern/postern/internal/explain/draft"
	"github.com/postern/postern/internal/rules/preset"
	"github.com/postern/postern/internal/util/textfile"
	"github.com/postern/postern/policy"
)

// maxGrants is the size limit in bytes of the allow blocks, which keeps a policy file under its maximum of 1
// MiB.
const maxGrants = 256 << 10

// A Draft is a suggested policy. Its text has been checked to load.
type Draft struct {
	Text string
	// Warnings list the traffic that the draft would now block, and anything that keeps it from being
	// enforced.
	Warnings []string
}

// Draft writes the policy. from names the runs that the traffic came from, and command is the last run's
// command. Call it only once.
func (d *Drafter) Draft(from string, command []string) (Draft, error) {
	s := readSinks()
	d.dropRefused()
	out := &writer{labels: map[string]bool{}}
	for _, r := range d.base.Rules() {
		out.labels[r.ID()] = true
	}
	if d.config.AppendsTo != "" {
		out.WriteString("\n") // the file may not end with a newline
	}
	out.comment(d.head(from))

	var names []string
	for _, c := range d.choosePresets() {
		names = append(names, c.Name)
		out.WriteString("\n")
		out.comment(d.describePreset(c, s))
	}
	if names != nil {
		fmt.Fprintf(out, "use = %s\n", draft.QuoteList(names))
	}
	var warnings []string
	grants := d.grants(s)
	for i, b := range grants {
		if out.Len() > maxGrants {
			warnings = append(warnings, fmt.Sprintf("Not granted, as a policy has no room for them: %d more rules, from %s on.", len(grants)-i, b.label))
			out.WriteString("\n")
			out.comment(warnings)
			break
		}
		out.block(b)
	}
	granted, err := d.config.Load(out.String())
	if err != nil {
		return Draft{}, fmt.Errorf("the draft would not load: %w", err)
	}
	for _, b := range d.restrictions(granted) {
		out.block(b)
	}
	paragraphs, omissions := d.describeOmissions(granted)
	if name, ok := preset.ForCommand(command); ok && !slices.Contains(granted.Settings().Presets, name) {
		paragraphs = append(paragraphs, []string{"The preset " + name + " has this agent's log-in, settings and files, which traffic does not show."})
	}
	for _, lines := range paragraphs {
		out.WriteString("\n")
		out.comment(lines)
	}
	if _, err := d.config.Load(out.String()); err != nil {
		return Draft{}, fmt.Errorf("the draft would not load: %w", err)
	}
	warnings = slices.Concat(d.modeWarning(), warnings, omissions)
	for i, w := range warnings {
		warnings[i] = textfile.Printable(w)
	}
	return Draft{out.String(), warnings}, nil
}

func (d *Drafter) head(from string) []string {
	lines := []string{"Drafted by postern suggest from " + from + "."}
	if file := d.config.AppendsTo; file != "" {
		lines = append(lines, "What follows adds to the rules above it in "+file+": only what they and your own policy don't allow.")
	} else {
		lines = append(lines,
			"It is a whole project policy: the network access that was used, less what your own policy allows.",
			"It has nothing of an earlier postern.hcl, such as its deny rules, credentials and hidden files.")
	}
	lines = append(lines, "The sandbox chose this traffic, so read each rule before postern trust.")
	if d.lostRefusals {
		lines = append(lines, "WARNING: too much was refused to check it all against these rules. Keep your deny rules.")
	}
	return append(lines, d.modeWarning()...)
}

func (d *Drafter) modeWarning() []string {
	if mode, at := d.base.Mode(); mode == policy.MonitorMode {
		return []string{fmt.Sprintf(`Nothing is enforced until you remove mode = "monitor" at %s.`, at)}
	}
	return nil
}

type writer struct {
	strings.Builder
	labels map[string]bool // the rule IDs that are in use
}

// comment writes comment lines. It escapes newlines, so that text from the sandbox can't become HCL.
func (w *writer) comment(lines []string) {
	for _, line := range lines {
		fmt.Fprintf(w, "# %s\n", textfile.Printable(line))
	}
}

func (w *writer) block(b block) {
	label := b.label
	for n := 2; w.labels[b.kind+"."+label]; n++ {
		label = fmt.Sprintf("%s %d", b.label, n)
	}
	w.labels[b.kind+"."+label] = true
	w.WriteString("\n")
	w.comment(b.comments)
	body := b.Body()
	if list := draft.QuoteList(b.Paths); len(list) > 100 && len(b.Paths) > 1 {
		var lines strings.Builder
		for _, path := range b.Paths {
			fmt.Fprintf(&lines, "    %s,\n", draft.Quote(path))
		}
		body = strings.Replace(body, list, "[\n"+lines.String()+"  ]", 1)
	}
	if b.followsRedirects {
		body = strings.TrimSuffix(body, "}\n") + "\n  follow_redirects = true\n}\n"
	}
	fmt.Fprintf(w, "%s %s %s", b.kind, draft.Quote(label), body)
}
