package fields

import (
	"iter"
	"strconv"
	"strings"
	"unicode"
)

// maxDecodings is how often a chain of servers is assumed to undo escapes.
const maxDecodings = 3

// mayMean reports whether some server could take name for the matcher's. Servers ignore case, turn dots and dashes into
// underscores, accept pageSize for page_size, read a[] and a[0] as a, and stop at a NUL.
func (m *Matcher) mayMean(name string) bool {
	for reading := range readings(name) {
		rest, fits := m.stem, true
		for _, r := range reading {
			if rest == "" && (r == '[' || r == '.' || r == 0) {
				break
			} else if isStem(r) {
				if rest, fits = strings.CutPrefix(rest, string(foldRune(r))); !fits {
					break
				}
			}
		}
		if fits && rest == "" {
			return true
		}
	}
	return false
}

func isStem(r rune) bool { return unicode.IsLetter(r) || unicode.IsDigit(r) }

// stem returns the letters and digits of a name, folded.
func stem(name string) string {
	return strings.Map(func(r rune) rune {
		if !isStem(r) {
			return -1
		}
		return foldRune(r)
	}, name)
}

// foldRune folds by way of upper case, so that ſ and ı match as they do on servers that ignore case.
func foldRune(r rune) rune { return unicode.ToLower(unicode.ToUpper(r)) }

func fold(s string) string { return strings.Map(foldRune, s) }

// readings yields s and each of its decodings, with a plus sign both kept and taken for a space.
func readings(s string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for range maxDecodings + 1 {
			if !yield(s) || strings.Contains(s, "+") && !yield(strings.ReplaceAll(s, "+", " ")) || !strings.Contains(s, "%") {
				return
			}
			if strings.Contains(s, "+") && !yield(unescapeLeniently(strings.ReplaceAll(s, "+", " "))) {
				return
			}
			s = unescapeLeniently(s)
		}
	}
}

// unescapeLeniently undoes %XX and the %uXXXX of Microsoft's servers, and keeps a broken escape as it is.
func unescapeLeniently(s string) string {
	var b strings.Builder
	for i := 0; i < len(s); i++ {
		if c, ok := hexAfter(s[i:], "%", 2); ok {
			b.WriteByte(byte(c))
			i += 2
		} else if c, ok := hexAfter(s[i:], "%u", 4); ok {
			b.WriteRune(rune(c))
			i += 5
		} else {
			b.WriteByte(s[i])
		}
	}
	return b.String()
}

func hexAfter(s, prefix string, digits int) (uint64, bool) {
	if len(s) < len(prefix)+digits || !strings.EqualFold(s[:len(prefix)], prefix) {
		return 0, false
	}
	n, err := strconv.ParseUint(s[len(prefix):len(prefix)+digits], 16, 16)
	return n, err == nil
}
