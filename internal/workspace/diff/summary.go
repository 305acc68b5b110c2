package diff

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/postern/postern/internal/explain"
	"github.com/postern/postern/internal/util/textfile"
	"github.com/postern/postern/internal/workspace/changeset"
	"github.com/postern/postern/internal/workspace/commits"
)

// maxCommits is how many commits are listed for one branch.
const maxCommits = 50

// Count says how much a patch holds, such as "3 changes, 120 ignored files and 1 commit".
// Every command and notice that tells the size of a set uses it.
func (p *Patch) Count() string {
	ignored := 0
	for _, g := range p.ignored {
		ignored += len(g.items)
	}
	var parts []string
	add := func(n int, noun string) {
		if n > 0 {
			parts = append(parts, explain.Count(n, noun))
		}
	}
	add(len(p.Items), "change")
	add(ignored, "ignored file")
	add(p.history.Count(), "commit")
	switch last := len(parts) - 1; {
	case last > 0:
		return strings.Join(parts[:last], ", ") + " and " + parts[last]
	case last == 0:
		return parts[0]
	case len(p.internal) > 0:
		return explain.Count(len(p.internal), "file") + " of git's own"
	}
	return "0 changes"
}

// Applied writes what the user should know after an apply: the files that can run later, the ignored files
// and the commits.
func (p *Patch) Applied(w io.Writer) {
	for _, item := range p.Items {
		if item.Runs != "" && item.New.Type != "" {
			fmt.Fprintf(w, "  can run later: %s (%s)\n", Quote(item.Name), item.Runs)
		}
	}
	writeLines(w, "  ", slices.Concat(p.ignoredLines(), p.commitLines(false)))
}

func writeLines(w io.Writer, prefix string, lines []string) {
	for _, line := range lines {
		fmt.Fprintln(w, strings.TrimRight(prefix+line, " "))
	}
}

// A group is the files that git ignores for one reason.
type group struct {
	reason
	items []Item
}

func (p *Patch) ignoredLines() (lines []string) {
	for _, g := range p.ignored {
		byVerb, byKind := map[string][]Item{}, map[string][]Item{}
		for _, item := range g.items {
			byVerb[item.Verb()] = append(byVerb[item.Verb()], item)
			if item.Runs != "" && item.New.Type != "" {
				byKind[item.Runs] = append(byKind[item.Runs], item)
			}
		}
		var counts []string
		for _, verb := range slices.Sorted(maps.Keys(byVerb)) {
			counts = append(counts, fmt.Sprintf("%d %s", len(byVerb[verb]), verb))
		}
		what, rule := Quote(g.dir+"/"), fmt.Sprintf("by %s in %s", Quote(g.rule.Text), Quote(g.rule.File))
		if g.dir == "" {
			what = nameItems(g.items)
		}
		if g.byRun {
			rule += ", a rule that the run wrote"
		}
		lines = append(lines, fmt.Sprintf("git ignores %s: %s (%s)", what, strings.Join(counts, ", "), rule))
		// An edit to an installed package is rarer than an install, and more worth a look.
		if modified := byVerb["modified"]; modified != nil && g.dir != "" {
			lines = append(lines, "  modified: "+nameItems(modified))
		}
		for _, kind := range slices.Sorted(maps.Keys(byKind)) {
			lines = append(lines, fmt.Sprintf("  can run later: %s (%s)", nameItems(byKind[kind]), kind))
		}
	}
	return lines
}

// nameItems names a few items, preferring files that the host has, and then those nearest the root.
func nameItems(items []Item) string {
	items = slices.SortedStableFunc(slices.Values(items), func(a, b Item) int {
		return cmp.Or(cmp.Compare(b.Old.Type, a.Old.Type), cmp.Compare(strings.Count(a.Name, "/"), strings.Count(b.Name, "/")))
	})
	names := make([]string, len(items))
	for i, item := range items {
		names[i] = Quote(item.Name)
	}
	return changeset.Summarize(names)
}

// runsWhenIgnored says what can run later among ignored files. Every installed package has a manifest, so
// only one with an install script counts.
func (p *Patch) runsWhenIgnored(item Item) string {
	switch dir, base := path.Split("/" + item.Name); {
	case path.Ext(base) == ".pth" && strings.HasSuffix(dir, "/site-packages/"):
		return "run whenever Python starts"
	case !strings.Contains(dir, "/node_modules/") || item.Runs == "":
		return item.Runs
	case strings.HasSuffix(dir, "/node_modules/.bin/"):
		return "a package's command"
	case base != "package.json" || item.New.Type != changeset.File:
		return item.Runs
	}
	var manifest struct{ Scripts map[string]any }
	text, _ := p.set.ReadApplied(item.Place)
	if json.Unmarshal(text, &manifest) != nil {
		return item.Runs
	} else if scripts := manifest.Scripts; scripts["preinstall"] != nil || scripts["install"] != nil || scripts["postinstall"] != nil {
		return "a package's install script"
	}
	return ""
}

// commitLines returns each commit's subject, or its whole message if bodies is set.
func (p *Patch) commitLines(bodies bool) (lines []string) {
	if p.historyErr != nil {
		return []string{"the commits can't be listed: " + p.historyErr.Error()}
	}
	for _, b := range p.history.Branches {
		lines = append(lines, describeBranch(b))
		for _, c := range b.Commits[:min(len(b.Commits), maxCommits)] {
			subject, body, _ := strings.Cut(c.Message, "\n")
			lines = append(lines, fmt.Sprintf("  %.8s %s", c.ID, textfile.Printable(subject)))
			for line := range strings.Lines(strings.Trim(body, "\n")) {
				if bodies {
					lines = append(lines, "           "+textfile.Printable(strings.ReplaceAll(strings.TrimSuffix(line, "\n"), "\t", "    ")))
				}
			}
		}
		if more := len(b.Commits) - maxCommits; more > 0 {
			lines = append(lines, fmt.Sprintf("  and %d older", more))
		}
	}
	return lines
}

func describeBranch(b commits.Branch) string {
	text := explain.Count(len(b.Commits), "commit") + " on " + b.Name
	switch {
	case b.Deleted:
		return "the branch " + b.Name + " is deleted"
	case b.Created:
		return text + ", a new branch"
	case b.Dropped > 0:
		return fmt.Sprintf("%s, which loses %s that it had", text, explain.Count(b.Dropped, "commit"))
	}
	return text
}

func (p *Patch) internalLines() []string {
	if len(p.internal) == 0 {
		return nil
	}
	var refs []string
	for _, item := range p.internal {
		if rest, _ := item.InGitDir(); strings.HasPrefix(rest, "refs/") && item.New.Type != changeset.Dir || rest == "HEAD" || rest == "packed-refs" {
			refs = append(refs, Quote(rest))
		}
	}
	line := fmt.Sprintf("and %s of git's own", explain.Count(len(p.internal), "file"))
	if refs != nil {
		line += ", with " + strings.Join(refs, ", ")
	}
	return []string{line}
}
