package draft

import (
	"strings"
)

// BlockFor is Block for one client of a gateway, or with "" for everybody.
func (r Rule) BlockFor(client, label string) string {
	if client == "" {
		return r.Block(label)
	}
	var text strings.Builder
	text.WriteString("client " + Quote(client) + " {\n")
	for line := range strings.Lines(r.Block(label)) {
		text.WriteString("  " + line)
	}
	return text.String() + "}\n"
}
