package shell

import (
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"

	names "github.com/postern/postern/internal/util/syntax"
)

// A Word is one word of a command, as far as it is known before the shell runs.
type Word struct {
	// Text is the word without its quoting. If the word is dynamic, Text is its source.
	Text string

	dynamic bool   // dynamic is true if an expansion decides part of the word.
	several bool   // several is true if it may expand to any number of words.
	prefix  string // prefix is what every resulting word certainly starts with.
}

// Literal returns words that no shell will expand.
func Literal(args []string) []Word {
	words := make([]Word, len(args))
	for i, arg := range args {
		words[i].Text = arg
	}
	return words
}

// known returns the word, or for a dynamic word the part of its start that is certain.
func (w Word) known() string {
	if w.dynamic {
		return w.prefix
	}
	return w.Text
}

// mayBe reports whether the word can turn out as text.
func (w Word) mayBe(text string) bool {
	return !w.dynamic && w.Text == text || w.dynamic && strings.HasPrefix(text, w.prefix)
}

// mayBeOption reports whether the word can turn out to start with a dash.
func (w Word) mayBeOption() bool {
	if w.dynamic {
		return w.prefix == "" || w.prefix[0] == '-'
	}
	return strings.HasPrefix(w.Text, "-")
}

// An unquoter removes the quoting from one word.
type unquoter struct {
	text strings.Builder
	// unquoted is the word with each quoted character replaced by "_", so that only active wildcards are
	// left.
	unquoted strings.Builder
	Word
}

func unquote(w *syntax.Word, source string) Word {
	var s unquoter
	for _, part := range w.Parts {
		s.part(part, false)
	}
	text, unquoted := s.text.String(), s.unquoted.String()
	if i := patternStart(unquoted); i >= 0 {
		if !s.dynamic || i < len(s.prefix) {
			s.prefix = text[:i]
		}
		s.dynamic, s.several = true, true
	}
	if s.Text = text; s.dynamic {
		s.Text = excerpt(source, w)
	}
	return s.Word
}

// patternStart returns where a glob or a brace expansion begins, or -1.
func patternStart(unquoted string) int {
	bracket, brace := strings.LastIndexByte(unquoted, ']'), strings.LastIndexByte(unquoted, '}')
	separator := max(strings.LastIndex(unquoted[:max(brace, 0)], ","), strings.LastIndex(unquoted[:max(brace, 0)], ".."))
	for i, c := range []byte(unquoted) {
		if c == '*' || c == '?' || c == '[' && i < bracket || c == '{' && i < separator {
			return i
		}
	}
	return -1
}

func (s *unquoter) quoted(text string) {
	s.text.WriteString(text)
	s.unquoted.WriteString(strings.Repeat("_", len(text)))
}

// expansion notes a part that is not known. If it splits, the words after the first may be anything.
func (s *unquoter) expansion(splits bool) {
	if !s.dynamic {
		s.dynamic, s.prefix = true, s.text.String()
	}
	if splits {
		s.several, s.prefix = true, ""
	}
}

func (s *unquoter) part(part syntax.WordPart, inQuotes bool) {
	switch p := part.(type) {
	case *syntax.Lit:
		s.literal(p.Value, inQuotes)
	case *syntax.SglQuoted:
		if text, ok := unescape(p); ok {
			s.quoted(text)
		} else {
			s.expansion(false)
		}
	case *syntax.DblQuoted:
		for _, inner := range p.Parts {
			s.part(inner, true)
		}
	case *syntax.ParamExp:
		list := p.Param == nil || p.Param.Value == "@" || p.Index != nil || p.Excl || p.Exp != nil && p.Exp.Word != nil && p.Exp.Word.Lit() == ""
		s.expansion(!inQuotes || list)
	case *syntax.ProcSubst:
		s.quoted("/dev/fd/")
		s.expansion(false)
	default:
		s.expansion(!inQuotes)
	}
}

func (s *unquoter) literal(text string, inQuotes bool) {
	for i := 0; i < len(text); i++ {
		switch {
		case text[i] == '\\' && i+1 < len(text) && (!inQuotes || strings.IndexByte("$`\"\\", text[i+1]) >= 0):
			i++
			s.quoted(text[i : i+1])
		case inQuotes:
			s.quoted(text[i : i+1])
		default:
			s.text.WriteByte(text[i])
			s.unquoted.WriteByte(text[i])
		}
	}
}

// unescape returns the text in single quotes. Of the escapes in $'…' it knows
// those on which shells and locales agree.
func unescape(q *syntax.SglQuoted) (string, bool) {
	if !q.Dollar {
		return q.Value, true
	}
	var text []byte
	for rest := q.Value; rest != ""; {
		c, size := rest[0], 1
		if c == '\\' {
			if c, size = escape(rest[1:]); c == 0 {
				return "", false
			}
			size++
		}
		text, rest = append(text, c), rest[size:]
	}
	return string(text), true
}

// escape reads what follows a backslash. It returns 0 for what it does not know.
func escape(s string) (c byte, size int) {
	if s == "" {
		return 0, 0
	}
	if i := strings.IndexByte(`abefnrtv\'"?`, s[0]); i >= 0 {
		return "\a\b\x1b\f\n\r\t\v\\'\"?"[i], 1
	}
	digits := []byte("01234567")
	if s[0] == 'x' {
		digits, size = []byte("0123456789abcdef"), 1
	}
	for ; size < min(len(s), 3); size++ {
		digit := slices.Index(digits, strings.ToLower(s[size : size+1])[0])
		if digit < 0 {
			break
		}
		c = c*byte(len(digits)) + byte(digit)
	}
	return c, size
}

func excerpt(source string, n syntax.Node) string {
	from, to := int(n.Pos().Offset()), int(n.End().Offset())
	if from > to || to > len(source) {
		return "…"
	}
	return source[from:to]
}

// plain reports whether text is not empty, and has only ASCII letters, digits and the characters in extra.
func plain(text, extra string) bool { return text != "" && names.Alphanumeric(text, extra) }
