// Package fields matches the query parameters and the headers of a request.
//
// Servers disagree about which of two equal names counts, and about which spellings are equal. So a Matcher gives two
// answers: whether every server sees a match, which a grant needs, and whether any might, which is enough for a
// restriction.
package fields

import (
	"iter"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/postern/postern/internal/util/glob"
)

// A Matcher is a condition on one parameter or header.
type Matcher struct {
	Name     string
	InHeader bool

	stem           string      // Name, as far as every spelling of it agrees
	values, folded []glob.Glob // If there are none, the field must be absent.
}

// A Request holds the fields of a request.
type Request struct {
	Query  string // as it was sent
	Header http.Header
	// HasForm is true if the body may have parameters too, which many servers prefer to those of the query.
	HasForm bool
}

// An Outcome says how a request fits a Matcher.
type Outcome struct {
	Surely, Possibly bool
	// Doubt says why servers could disagree, if that is the reason why Surely is false.
	Doubt string
}

// New returns a matcher for a field with one of the values, in which a star stands for any text. With no values, it
// matches a request that lacks the field. ok is false if the name has no letter or digit.
func New(name string, inHeader bool, values []string) (m Matcher, ok bool) {
	m = Matcher{Name: name, InHeader: inHeader, stem: stem(name)}
	for _, value := range values {
		m.values, m.folded = append(m.values, glob.New(value)), append(m.folded, glob.New(fold(value)))
	}
	return m, m.stem != ""
}

// Match compares the request's field with the matcher's values.
func (m *Matcher) Match(r Request) Outcome {
	if doubt := r.queryDoubt(); !m.InHeader && doubt != "" {
		return Outcome{Possibly: true, Doubt: doubt}
	}
	var o Outcome
	var name, value string
	count := 0
	for name, value = range m.spellings(r) {
		count++
		o.Possibly = o.Possibly || m.mayFit(value)
	}
	switch {
	case count == 0:
		return Outcome{Surely: m.values == nil, Possibly: m.values == nil}
	case count > 1:
		o.Doubt = "it is given more than once"
	default:
		value, o.Doubt = m.decode(r, name, value)
	}
	if m.values == nil {
		return Outcome{Possibly: o.Doubt != "" || strings.TrimSpace(value) == ""}
	}
	o.Surely = o.Doubt == "" && m.fits(value)
	o.Possibly = o.Possibly || o.Surely
	return o
}

// maxParameters is how many parameters PHP, Express and Tomcat read. They silently drop the rest.
const maxParameters = 1000

// queryDoubt says why servers could disagree about every parameter of the request, or returns "".
func (r Request) queryDoubt() string {
	switch {
	case r.HasForm:
		return "its body could give it another value"
	case strings.Contains(r.Query, "#"):
		return "its query has a #, where some servers stop reading"
	case strings.Count(r.Query, "&") >= maxParameters:
		return "its query has more parameters than some servers read"
	}
	return ""
}

// spellings yields each field that some server could take for the matcher's, as it was sent.
func (m *Matcher) spellings(r Request) iter.Seq2[string, string] {
	return func(yield func(string, string) bool) {
		if m.InHeader {
			for name, values := range r.Header {
				for i := 0; i < len(values) && m.mayMean(name); i++ {
					if !yield(name, values[i]) {
						return
					}
				}
			}
			return
		}
		for pair := range strings.SplitSeq(r.Query, "&") {
			// Some servers also split at a semicolon. For the others it is part of the first value.
			first, rest, _ := strings.Cut(pair, ";")
			name, _, _ := strings.Cut(first, "=")
			if m.mayMean(name) && !yield(name, strings.TrimPrefix(pair[len(name):], "=")) {
				return
			}
			for part := range strings.SplitSeq(rest, ";") {
				if name, value, _ := strings.Cut(part, "="); m.mayMean(name) && !yield(";"+name, value) {
					return
				}
			}
		}
	}
}

// decode returns the value that every server reads in a field, or else the reason why there is none.
func (m *Matcher) decode(r Request, name, value string) (decoded, doubt string) {
	if m.InHeader {
		switch {
		case !strings.EqualFold(name, m.Name):
			return "", "its name is spelled differently"
		case slices.ContainsFunc(r.Header["Connection"], m.isListedIn):
			return "", "the Connection header names it, so it would be dropped"
		}
		return value, ""
	}
	if plain, ok := unescapePlainly(name); !ok || plain != m.Name {
		return "", "its name is spelled differently"
	}
	if plain, ok := unescapePlainly(value); ok {
		return plain, ""
	}
	return "", "its value is encoded in an unusual way"
}

func (m *Matcher) isListedIn(list string) bool {
	return slices.ContainsFunc(strings.Split(list, ","), m.mayMean)
}

// fits reports whether a decoded value is one of the matcher's. A star must not hide a second item of a list.
func (m *Matcher) fits(value string) bool {
	if slices.ContainsFunc(m.values, func(g glob.Glob) bool { return len(g) == 1 && g[0] == value }) {
		return true
	}
	for item := range strings.FieldsFuncSeq(value, func(r rune) bool { return r == ',' || r == ';' && !m.InHeader }) {
		if !matchesAny(m.values, strings.TrimSpace(item)) {
			return false
		}
	}
	return matchesAny(m.values, value)
}

// mayFit reports whether any reading of a value, or of one item in it, is one of the matcher's.
func (m *Matcher) mayFit(value string) bool {
	for reading := range readings(value) {
		reading = fold(reading)
		if matchesAny(m.folded, reading) {
			return true
		}
		for item := range strings.FieldsFuncSeq(reading, func(r rune) bool { return r < ' ' || strings.ContainsRune(`,;"#`, r) }) {
			if matchesAny(m.folded, strings.TrimSpace(item)) {
				return true
			}
		}
	}
	return false
}

func matchesAny(globs []glob.Glob, s string) bool {
	return slices.ContainsFunc(globs, func(g glob.Glob) bool { return g.Match(s) })
}

// unescapePlainly decodes a name or a value as clients encode it. ok is false for an escape that is broken or needless,
// and for a control character other than those of text.
func unescapePlainly(s string) (plain string, ok bool) {
	plain, err := url.QueryUnescape(s)
	for i := 0; err == nil && i < len(s); i++ {
		if s[i] == '%' {
			if c, _ := url.QueryUnescape(s[i : i+3]); c != "~" && url.QueryEscape(c) == c {
				return "", false
			}
		}
	}
	return plain, err == nil && !strings.ContainsFunc(plain, func(r rune) bool { return r < ' ' && !strings.ContainsRune("\t\r\n", r) })
}
