package importer

import (
	"fmt"
	"strings"

	"github.com/postern/postern/internal/explain/draft"
)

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
