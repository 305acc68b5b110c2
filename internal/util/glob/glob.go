// Package glob matches text against patterns whose only special character is
// the star. Unlike path.Match it gives no meaning to ?, [ or \, which occur
// literally in the things that postern matches.
package glob

import "strings"

// A Glob is the literal text between the stars of a pattern.
type Glob []string

// New splits pattern at its stars.
func New(pattern string) Glob { return strings.Split(pattern, "*") }

// Match reports whether s fits, each star standing for any text or none.
func (g Glob) Match(s string) bool {
	s, ok := strings.CutPrefix(s, g[0])
	if !ok || len(g) == 1 {
		return ok && s == ""
	}
	for _, part := range g[1 : len(g)-1] {
		if _, s, ok = strings.Cut(s, part); !ok {
			return false
		}
	}
	return strings.HasSuffix(s, g[len(g)-1])
}

// Overlaps reports whether some text fits both g and other.
func (g Glob) Overlaps(other Glob) bool {
	switch {
	case len(other) == 1:
		return g.Match(other[0])
	case len(g) == 1:
		return other.Match(g[0])
	}
	// The stars of each can take in the inner parts of the other, so only the ends can differ.
	last, otherLast := g[len(g)-1], other[len(other)-1]
	return (strings.HasPrefix(g[0], other[0]) || strings.HasPrefix(other[0], g[0])) &&
		(strings.HasSuffix(last, otherLast) || strings.HasSuffix(otherLast, last))
}
