// Package scrub replaces secrets with their placeholders in what a server sends.
//
// A secret is found in plain text or in base64, with any of its characters escaped as in a URL or in JSON. Replies are
// streamed: the only bytes that are held back are a tail that could be the start of a secret.
package scrub

import (
	"encoding/base64"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"unicode/utf16"
)

// MinLength is the length of the shortest secret that is scrubbed. A shorter one would match ordinary text.
const MinLength = 8

// maxWindow is how many leading bytes of each pattern the fast scan uses. A larger window would allow longer skips, but
// would also give more false hits.
const maxWindow = 24

// A Pair is a secret and the text that replaces it.
type Pair struct{ Secret, Placeholder string }

// A Set is an immutable, compiled set of secrets to scrub. The zero Set finds nothing.
type Set struct {
	patterns []Pair
	window   int
	starts   [256]bool
	// adjacent has a bit for each pair of bytes that can be neighbours within the first window characters of a pattern,
	// in any of their escaped forms.
	adjacent [1 << 16 / 64]uint64
}

// NewSet returns a set that finds each secret in all its encodings.
func NewSet(pairs []Pair) *Set {
	s := &Set{window: maxWindow}
	for _, p := range pairs {
		if len(p.Secret) < MinLength {
			continue
		}
		s.add(p)
		s.add(Pair{escapeUnicode(p.Secret), p.Placeholder})
		// A paging cursor is often a URL or JSON, in base64.
		for _, escaped := range []string{p.Secret, url.QueryEscape(p.Secret), strings.ReplaceAll(p.Secret, "/", `\/`)} {
			s.addBase64(Pair{escaped, p.Placeholder})
		}
	}
	for _, p := range s.patterns {
		s.index(p.Secret[:s.window])
	}
	return s
}

func (s *Set) add(p Pair) {
	if !slices.ContainsFunc(s.patterns, func(q Pair) bool { return q.Secret == p.Secret }) {
		s.patterns, s.window = append(s.patterns, p), min(s.window, len(p.Secret))
	}
}

func (s *Set) addBase64(p Pair) {
	for _, encoding := range []*base64.Encoding{base64.RawStdEncoding, base64.RawURLEncoding} {
		for offset := range 3 {
			s.add(Pair{core(encoding, p.Secret, offset), core(encoding, fitted(p, offset), offset)})
		}
	}
}

func (s *Set) index(text string) {
	mark := func(a, b byte) { s.adjacent[uint(a)<<2|uint(b)>>6] |= 1 << (b & 63) }
	var ends []byte
	for i := range len(text) {
		var next []byte
		for _, spelling := range spellings()[text[i]] {
			s.starts[spelling[0]] = s.starts[spelling[0]] || i == 0
			for _, end := range ends {
				mark(end, spelling[0])
			}
			for j := 1; j < len(spelling); j++ {
				mark(spelling[j-1], spelling[j])
			}
			next = append(next, spelling[len(spelling)-1])
		}
		slices.Sort(next)
		ends = slices.Compact(next)
	}
}

func (s *Set) mayAdjoin(a, b byte) bool { return s.adjacent[uint(a)<<2|uint(b)>>6]&(1<<(b&63)) != 0 }

// escapeUnicode escapes non-ASCII characters as JSON encoders do.
func escapeUnicode(text string) string {
	var b strings.Builder
	for _, unit := range utf16.Encode([]rune(text)) {
		if unit < 0x80 {
			b.WriteByte(byte(unit))
		} else {
			fmt.Fprintf(&b, `\u%04x`, unit)
		}
	}
	return b.String()
}

// core returns the base64 characters that depend only on text, when text starts offset bytes into a group of three.
func core(encoding *base64.Encoding, text string, offset int) string {
	encoded := encoding.EncodeToString(append(make([]byte, offset), text...))
	return encoded[(offset*8+5)/6 : (offset+len(text))*8/6]
}

// fitted pads a placeholder so that its core can replace the secret's without corrupting the base64 around it. It must
// end at the same position in a group of three, and match the secret in the bits that fall into the neighbouring
// characters.
func fitted(p Pair, offset int) string {
	text := p.Placeholder
	if shared := [3]byte{0, 0xf0, 0xc0}[offset]; text == "" || (text[0]^p.Secret[0])&shared != 0 {
		text = string([]byte{p.Secret[0]&shared | '*'&^shared}) + text
	}
	last, shared := p.Secret[len(p.Secret)-1], [3]byte{0, 0x03, 0x0f}[(offset+len(p.Secret))%3]
	for (len(text)-len(p.Secret))%3 != 0 || (text[len(text)-1]^last)&shared != 0 {
		text += string([]byte{'@' | last&shared})
	}
	return text
}
