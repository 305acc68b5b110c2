package draft

import (
	"fmt"
	"strings"
	"unicode"
)

// Quote returns a string literal that holds no template, and nothing that a terminal would act on.
func Quote(s string) string {
	var b strings.Builder
	b.WriteByte('"')
	for i, r := range s {
		switch {
		case r == '"' || r == '\\':
			b.WriteByte('\\')
			b.WriteRune(r)
		// Doubling the sign, as HCL suggests, goes wrong after another sign.
		case !unicode.IsGraphic(r), r == '{' && i > 0 && (s[i-1] == '$' || s[i-1] == '%'):
			fmt.Fprintf(&b, `\U%08x`, r)
		default:
			b.WriteRune(r)
		}
	}
	b.WriteByte('"')
	return b.String()
}

// QuoteList returns a list of strings, on one line.
func QuoteList(items []string) string {
	quoted := make([]string, len(items))
	for i, item := range items {
		quoted[i] = Quote(item)
	}
	return "[" + strings.Join(quoted, ", ") + "]"
}
