package cookies

import (
	"net/url"
	"slices"
	"strings"
	"unicode"
)

// Shadows reports whether the server at v's host could mistake pair, a cookie that the client sent, for one of the
// jar's.
func (j *Jar) Shadows(v Request, pair string) bool {
	// Some servers also split at a comma or a space.
	parts := append(strings.FieldsFunc(pair, func(r rune) bool { return r == ',' || unicode.IsSpace(r) }), pair)
	return slices.ContainsFunc(j.Cookies, func(c Cookie) bool {
		return c.isFor(v.host) && !c.expired(v.now) && slices.ContainsFunc(parts, func(part string) bool {
			name, _, _ := strings.Cut(part, "=")
			array, _, _ := strings.Cut(name, "[") // PHP reads a[b] as a member of a
			return alike(name, c.Name) || alike(array, c.Name)
		})
	})
}

// alike reports whether some server treats two cookie names as the same. Some servers unescape a name, some ignore its
// case, and PHP turns punctuation into underscores.
func alike(a, b string) bool { return fold(a) == fold(b) }

func fold(name string) string {
	if plain, err := url.QueryUnescape(name); err == nil {
		name = plain
	}
	return strings.Map(func(r rune) rune {
		if unicode.IsLetter(r) || unicode.IsDigit(r) {
			return unicode.ToLower(unicode.ToUpper(r))
		}
		return -1
	}, name)
}
