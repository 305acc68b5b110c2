// Package gitconfig reads and edits git's settings, and decides which of them are safe to pass into or out of
// a sandbox.
//
// It never runs git, which would cost time at each start, and would act on the
// host upon a repository that a sandbox has written.
package gitconfig

import (
	"fmt"
	"strings"

	"github.com/postern/postern/internal/util/textfile"
)

const maxFileSize = 1 << 20

// A Setting is one line of a configuration. Section and Name are in lower case.
type Setting struct {
	Section, Subsection, Name string
	Value                     string // "true" for a name that stands alone
}

// Key returns the setting's full name, with a star in place of any subsection, as in "remote.*.url".
func (s Setting) Key() string {
	if s.Subsection != "" {
		return s.Section + ".*." + s.Name
	}
	return s.Section + "." + s.Name
}

// Last returns the value that is in force for a key.
func Last(settings []Setting, key string) (value string, ok bool) {
	for _, s := range settings {
		if s.Key() == key {
			value, ok = s.Value, true
		}
	}
	return value, ok
}

// Format writes settings as git reads them.
func Format(settings []Setting) []byte {
	var text []byte
	for _, s := range settings {
		text = fmt.Appendf(text, "%s\t%s = \"%s\"\n", s.header(), s.Name, escape(s.Value))
	}
	return text
}

var escape = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`).Replace

func (s Setting) header() string {
	if s.Subsection != "" {
		return "[" + s.Section + ` "` + escape(s.Subsection) + "\"]\n"
	}
	return "[" + s.Section + "]\n"
}

// ReadFile returns a file's own settings, and follows no include. With an
// error in the syntax, it returns those before it.
func ReadFile(path string) ([]Setting, error) {
	data, err := textfile.Read(path, maxFileSize)
	if err != nil {
		return nil, err
	}
	return Parse(path, data)
}

// Parse is ReadFile for a file's content.
func Parse(path string, data []byte) ([]Setting, error) {
	text := normalize(data)
	p := parser{rest: text, size: len(text)}
	if !p.parse() {
		// The line is not quoted, as it may hold a secret.
		done := strings.TrimSuffix(text[:len(text)-len(p.rest)], "\n")
		return p.settings, fmt.Errorf("%s:%d: not valid in a git configuration", path, 1+strings.Count(done, "\n"))
	}
	return p.settings, nil
}

func normalize(data []byte) string {
	return strings.ReplaceAll(strings.TrimPrefix(string(data), "\ufeff"), "\r\n", "\n")
}

type parser struct {
	size     int // of the whole text
	rest     string
	current  Setting // its Section and Subsection
	settings []Setting
	spans    []span // one for each setting
}

// next takes one byte. The end of the text reads as the end of a line.
func (p *parser) next() byte {
	if p.rest == "" {
		return '\n'
	}
	c := p.rest[0]
	p.rest = p.rest[1:]
	return c
}

func (p *parser) skip(chars string) { p.rest = strings.TrimLeft(p.rest, chars) }

func (p *parser) skipLine() { _, p.rest, _ = strings.Cut(p.rest, "\n") }

// word takes letters, digits and the bytes of also.
func (p *parser) word(also string) string {
	start := p.rest
	p.rest = strings.TrimLeftFunc(start, func(r rune) bool {
		return isLetter(r) || r >= '0' && r <= '9' || strings.ContainsRune(also, r)
	})
	return strings.ToLower(start[:len(start)-len(p.rest)])
}

func isLetter(r rune) bool { return r >= 'a' && r <= 'z' || r >= 'A' && r <= 'Z' }

func (p *parser) parse() bool {
	var at span
	for p.skip(" \t\r\n"); p.rest != ""; p.skip(" \t\r\n") {
		switch c, start := p.rest[0], p.size-len(p.rest); {
		case c == '#' || c == ';':
			p.skipLine()
		case c == '[' && p.header():
			at.headerStart, at.headerEnd = start, p.size-len(p.rest)
		case isLetter(rune(c)) && p.setting():
			at.start, at.end = start, p.size-len(p.rest)
			p.spans = append(p.spans, at)
		default:
			return false
		}
	}
	return true
}

func (p *parser) header() bool {
	p.next()
	name := p.word("-.")
	p.current.Section, p.current.Subsection, _ = strings.Cut(name, ".")
	if c := p.next(); c != ' ' && c != '\t' {
		return c == ']' && name != ""
	}
	if p.skip(" \t"); p.next() != '"' {
		return false
	}
	var sub []byte
	if p.current.Subsection != "" {
		sub = []byte(p.current.Subsection + ".")
	}
	for c := p.next(); c != '"'; c = p.next() {
		if c == '\\' {
			c = p.next()
		}
		if c == '\n' {
			return false
		}
		sub = append(sub, c)
	}
	p.current.Subsection = string(sub)
	return p.next() == ']'
}

func (p *parser) setting() bool {
	s, ok := p.current, true
	s.Name, s.Value = p.word("-"), "true"
	p.skip(" \t")
	if c := p.next(); c == '=' {
		s.Value, ok = p.value()
	} else if c != '\n' {
		return false
	}
	if ok {
		p.settings = append(p.settings, s)
	}
	return ok
}

func (p *parser) value() (string, bool) {
	var value []byte
	kept, quoted := 0, false // kept leaves out the spaces at the end
	for {
		switch c := p.next(); {
		case c == '\n':
			return string(value[:kept]), !quoted
		case !quoted && (c == '#' || c == ';'):
			p.skipLine()
			return string(value[:kept]), true
		case !quoted && (c == ' ' || c == '\t' || c == '\r'):
			if len(value) > 0 {
				value = append(value, c)
			}
			continue
		case c == '"':
			quoted = !quoted
		case c != '\\':
			value = append(value, c)
		default:
			c = p.next()
			if i := strings.IndexByte(`ntb\"`, c); i >= 0 {
				value = append(value, "\n\t\b\\\""[i])
			} else if c != '\n' {
				return "", false
			}
		}
		kept = len(value)
	}
}
