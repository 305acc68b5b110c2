package gitconfig

import (
	"bytes"
	"slices"
	"strings"
)

// MaxChanges bounds the changes that are worth applying to one file, as each takes a pass over it.
const MaxChanges = 1000

// A Change replaces all the values of one setting.
type Change struct {
	Name     Setting // its Value is empty
	Old, New []string
}

func (s Setting) name() Setting { s.Value = ""; return s }

// Values returns all that settings have for the name, in order.
func Values(settings []Setting, name Setting) (values []string) {
	for _, s := range settings {
		if s.name() == name {
			values = append(values, s.Value)
		}
	}
	return values
}

// Diff returns the changes that turn one list of settings into another. It ignores the order of different
// names.
func Diff(before, after []Setting) (changes []Change) {
	all := map[Setting]*Change{}
	var order []*Change
	for i, s := range slices.Concat(before, after) {
		c := all[s.name()]
		if c == nil {
			c = &Change{Name: s.name()}
			all[c.Name], order = c, append(order, c)
		}
		if i < len(before) {
			c.Old = append(c.Old, s.Value)
		} else {
			c.New = append(c.New, s.Value)
		}
	}
	for _, c := range order {
		if !slices.Equal(c.Old, c.New) {
			changes = append(changes, *c)
		}
	}
	return changes
}

// SameName reports whether two changes are to the same setting.
func (c Change) SameName(o Change) bool { return c.Name == o.Name }

// All reports whether each value that the change adds or removes passes a test.
func (c Change) All(test func(Setting) bool) bool {
	return !slices.ContainsFunc(slices.Concat(c.Old, c.New), func(value string) bool {
		s := c.Name
		s.Value = value
		return !test(s)
	})
}

// Apply edits a valid file as git config does: comments and the other settings stay as they are.
func (c Change) Apply(data []byte) []byte {
	text := normalize(data)
	if text != "" && !strings.HasSuffix(text, "\n") {
		text += "\n"
	}
	p := parser{rest: text, size: len(text)}
	p.parse()
	var added strings.Builder
	for _, value := range c.New {
		added.WriteString("\t" + c.Name.Name + " = " + quote(value) + "\n")
	}
	lines := added.String()
	// The values take the place of the name's last one, or else follow the last setting of its section.
	at := -1
	for i, s := range p.settings {
		if s.name() == c.Name || s.Section == c.Name.Section && s.Subsection == c.Name.Subsection && (at < 0 || p.settings[at].name() != c.Name) {
			at = i
		}
	}
	if at < 0 && lines != "" {
		text += c.Name.header() + lines
	}
	for i, s := range slices.Backward(p.settings) {
		line := p.spans[i]
		if i == at {
			text = text[:line.end] + lines + text[line.end:]
		}
		if s.name() == c.Name {
			text = line.cutFrom(text)
		}
	}
	if bytes.Contains(data, []byte("\r\n")) {
		text = strings.ReplaceAll(text, "\n", "\r\n")
	}
	return []byte(text)
}

// A span is where a setting is in a text, with its line end, and where the header of its section is.
type span struct{ headerStart, headerEnd, start, end int }

// cutFrom removes the header too, if nothing is left under it.
func (s span) cutFrom(text string) string {
	before, after := strings.TrimRight(text[:s.start], " \t"), text[s.end:]
	if next := strings.TrimSpace(after); s.headerEnd > 0 && strings.TrimSpace(text[s.headerEnd:s.start]) == "" && (next == "" || next[0] == '[') {
		before = strings.TrimRight(text[:s.headerStart], " \t")
	}
	if before != "" && !strings.HasSuffix(before, "\n") {
		before += "\n"
	}
	return before + after
}

func quote(value string) string {
	if escaped := escape(value); escaped != value || strings.TrimSpace(value) != value || strings.ContainsAny(value, "#;\t\r") {
		return `"` + escaped + `"`
	}
	return value
}
