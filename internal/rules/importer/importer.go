// Package importer converts other tools' allowlists and settings to a policy, and reports what it could not
// convert.
package importer

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/postern/postern/internal/explain/draft"
	"github.com/postern/postern/internal/format/redact"
	"github.com/postern/postern/internal/util/fspath"
	"github.com/postern/postern/policy"
)

// A Result is a converted policy, and the ways in which it differs from the original.
type Result struct {
	rules      []*rule
	filesystem []setting
	commands   []setting
	readOnly   bool // the workspace
	// Omissions lists what was not converted, and Notes lists what now has a different meaning.
	Omissions []Omission
	Notes     []string
}

// An Omission is one thing that was left out.
type Omission struct {
	Where string // a line or a key
	Text  string
	Why   string
}

func (o Omission) String() string {
	if o.Text == "" {
		return fmt.Sprintf("%s: %s", o.Where, o.Why)
	}
	return fmt.Sprintf("%s: %.100q: %s", o.Where, o.Text, o.Why)
}

type ruleKind string

const (
	allow ruleKind = "allow"
	deny  ruleKind = "deny"
)

type rule struct {
	kind          ruleKind
	label, reason string
	hosts         []host
}

// A host is a host pattern, and its position in the original.
type host struct{ text, where string }

// A setting is a list in the filesystem or commands block.
type setting struct {
	key    string
	values []string
}

// Options supply what the original file doesn't say.
type Options struct {
	Name string // for rules' labels
	Deny bool   // a plain Squid list is a blocklist
	// Workspace and Home are where the policy's paths are looked for.
	Workspace, Home string
	File            string // the original, as an absolute path
}

func (r *Result) omit(where, text, why string) {
	r.Omissions = append(r.Omissions, Omission{where, strings.Join(redact.Command(strings.Split(text, " ")), " "), why})
}

func (r *Result) note(text string) {
	if !slices.Contains(r.Notes, text) {
		r.Notes = append(r.Notes, text)
	}
}

// add adds a rule, without its duplicate hosts and those that a policy would refuse.
func (r *Result) add(next rule) {
	var list strings.Builder
	for _, h := range next.hosts {
		// In a list these would start a comment or another entry.
		list.WriteString(strings.NewReplacer("#", "?", "\n", " ", "\r", " ").Replace(h.text) + "\n")
	}
	mistakes := map[int]string{}
	for _, p := range validate(Options{}, string(next.kind)+` "x" { hosts_file = "list" }`, list.String()) {
		if p.Position.Path == fspath.AtRoot("list") {
			mistakes[p.Position.Line-1] = p.Message
		}
	}
	seen := map[string]bool{}
	var kept []host
	for i, h := range next.hosts {
		if h.text = strings.ToLower(h.text); mistakes[i] != "" {
			r.omit(h.where, h.text[strings.LastIndexByte(h.text, '@')+1:], mistakes[i])
		} else if !seen[h.text] {
			seen[h.text], kept = true, append(kept, h)
		}
	}
	if next.hosts = kept; kept == nil {
		return
	}
	for label, n := next.label, 2; slices.ContainsFunc(r.rules, func(o *rule) bool { return o.kind == next.kind && o.label == next.label }); n++ {
		next.label = fmt.Sprintf("%s-%d", label, n)
	}
	r.rules = append(r.rules, &next)
}

// validate loads text as a policy, with list as the file "list" beside it, and returns its mistakes.
func validate(o Options, text, list string) policy.Problems {
	_, err := policy.Load(policy.Config{
		Files:    []policy.File{{Layer: policy.User, Path: fspath.AtRoot("policy")}},
		Contents: map[string]string{fspath.AtRoot("policy"): text, fspath.AtRoot("list"): list}, Workspace: o.Workspace, Home: o.Home,
	})
	found, _ := errors.AsType[policy.Problems](err)
	return found
}

// Empty reports whether nothing was carried over.
func (r *Result) Empty() bool {
	return len(r.rules)+len(r.filesystem)+len(r.commands) == 0 && !r.readOnly
}

// A line is the words of a line of a list, up to a comment.
type line struct {
	where string
	words []string
}

func (l line) String() string { return strings.Join(l.words, " ") }

func readLines(text string) (lines []line) {
	number, continued := 0, false
	for raw := range strings.Lines(text) {
		number++
		raw, _, _ = strings.Cut(raw, "#")
		raw, continues := strings.CutSuffix(strings.TrimSpace(raw), `\`)
		if words := strings.Fields(raw); continued {
			lines[len(lines)-1].words = append(lines[len(lines)-1].words, words...)
		} else if len(words) > 0 {
			lines = append(lines, line{fmt.Sprintf("line %d", number), words})
		} else {
			continue
		}
		continued = continues
	}
	return lines
}

// maxInline is how many hosts a rule holds before they are better kept in a list, which is faster to read.
const maxInline = 200

// A List is a file of hosts that a rule's hosts_file names.
type List struct{ Name, Text string }

// Render returns the policy's text. Unless stem is empty, the hosts of long rules go in separate lists, whose
// names begin with stem.
func (r *Result) Render(stem string) (text string, lists []List) {
	var b strings.Builder
	b.WriteString("version = 1\n")
	for _, rule := range r.rules {
		fmt.Fprintf(&b, "\n%s %s {\n", rule.kind, draft.Quote(rule.label))
		hosts := make([]string, len(rule.hosts))
		for i, h := range rule.hosts {
			hosts[i] = h.text
		}
		if stem == "" || len(hosts) <= maxInline {
			writeList(&b, "hosts", hosts)
		} else {
			lists = append(lists, List{fmt.Sprintf("%s-%d.txt", stem, len(lists)+1), strings.Join(hosts, "\n") + "\n"})
			fmt.Fprintf(&b, "  hosts_file = %s\n", draft.Quote(lists[len(lists)-1].Name))
		}
		if rule.reason != "" {
			fmt.Fprintf(&b, "  reason = %s\n", draft.Quote(rule.reason))
		}
		b.WriteString("}\n")
	}
	if r.commands != nil {
		b.WriteString("\ncommands {\n")
		for _, s := range r.commands {
			writeList(&b, s.key, s.values)
		}
		b.WriteString("}\n")
	}
	if r.filesystem != nil || r.readOnly {
		b.WriteString("\nfilesystem {\n")
		if r.readOnly {
			b.WriteString("  workspace = \"read\"\n")
		}
		for _, s := range r.filesystem {
			writeList(&b, s.key, s.values)
		}
		b.WriteString("}\n")
	}
	return b.String(), lists
}

func writeList(b *strings.Builder, key string, values []string) {
	fmt.Fprintf(b, "  %s = [\n", key)
	for _, v := range values {
		fmt.Fprintf(b, "    %s,\n", draft.Quote(v))
	}
	b.WriteString("  ]\n")
}
