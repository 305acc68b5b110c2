package cookies

import (
	"net/url"
	"regexp"
	"strings"
	"sync"

	"github.com/postern/postern/internal/secret/scrub"
)

const (
	// longHidden is the length from which an HttpOnly value counts as a secret, even if it looks like words.
	longHidden = 16
	// longestWord is long enough for a timestamp in milliseconds.
	longestWord = 14
)

// word matches a number, or a word (perhaps in camelCase) with up to four digits after it.
var word = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^(\d+|([A-Z]{1,8}|[A-Z]?[a-z]+([A-Z][a-z]{2,})*)\d{0,4})$`)
})

// Secrets returns the forms of c's value that must be scrubbed from replies. It returns none for a value such as
// "en-US" or "Europe/Paris", which a page may contain for other reasons.
func (c Cookie) Secrets() []string {
	value := strings.Trim(c.Value, `"`)
	plain, err := url.PathUnescape(value)
	if err != nil {
		plain = value
	}
	hidden := c.HTTPOnly && len(plain) >= longHidden && !strings.Contains(plain, "@")
	switch {
	case len(plain) < scrub.MinLength, !hidden && isWords(plain):
		return nil
	case plain == value:
		return []string{value}
	}
	return []string{value, plain}
}

func isWords(text string) bool {
	for piece := range strings.FieldsFuncSeq(text, func(r rune) bool {
		return !isDigit(r) && (r|0x20 < 'a' || r|0x20 > 'z')
	}) {
		if len(piece) > longestWord || !word().MatchString(piece) {
			return false
		}
	}
	return true
}
