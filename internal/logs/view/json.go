package view

import (
	"fmt"
	"io"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/postern/postern/audit"
)

// JSON prints lines as they are stored, apart from the characters that AppendJSON escapes.
type JSON struct {
	Out io.Writer
	buf []byte
}

// Add prints an event's line.
func (j *JSON) Add(rec *audit.Record) {
	j.buf = AppendJSON(j.buf[:0], rec.Line)
	_, _ = j.Out.Write(j.buf)
}

// End has nothing left to print.
func (*JSON) End() {}

// AppendJSON appends the JSON in text as one line that is safe on a terminal and has the same meaning. JSON
// allows raw DEL, C1 controls and bidirectional marks in strings, so AppendJSON escapes them.
func AppendJSON(dst, text []byte) []byte {
	from := 0
	for i := 0; i < len(text); {
		if c := text[i]; c >= ' ' && c <= '~' {
			i++
			continue
		}
		r, size := utf8.DecodeRune(text[i:])
		dst = append(dst, text[from:i]...)
		switch {
		case r < ' ': // in valid JSON this can only be white space between values
			dst = append(dst, ' ')
		case unicode.IsGraphic(r):
			dst = utf8.AppendRune(dst, r)
		default:
			for _, unit := range utf16.AppendRune(nil, r) {
				dst = fmt.Appendf(dst, `\u%04x`, unit)
			}
		}
		i += size
		from = i
	}
	return append(append(dst, text[from:]...), '\n')
}
