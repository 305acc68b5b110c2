package draft

import (
	"fmt"
	"strings"
	"unicode"
)

// Quote returns s as an HCL string literal. It escapes template sequences, and characters that a terminal
// would act on.
func Quote(s string) string {
	var b strings.Builder
	b.WriteByte('"')
	for i, r := range s {
		switch {
		case r == '"' || r == '\\':
			b.WriteByte('\\')
			b.WriteRune(r)
		// HCL's own escape, $${ or %%{, is misread after another $ or %, so escape the brace instead.
		case !unicode.IsGraphic(r), r == '{' && i > 0 && (s[i-1] == '$' || s[i-1] == '%'):
			fmt.Fprintf(&b, `\U%08x`, r)
		default:
			b.WriteRune(r)
		}
	}
	b.WriteByte('"')
	return b.String()
}

// QuoteList returns an HCL list of strings, on one line.
func QuoteList(items []string) string {
	quoted := make([]string, len(items))
	for i, item := range items {
		quoted[i] = Quote(item)
	}
	return "[" + strings.Join(quoted, ", ") + "]"
}
