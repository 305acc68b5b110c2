package protect

import (
	_ "embed"
	"strings"
	"sync"
)

var (
	//go:embed protected.txt
	protectedText string
	//go:embed built.txt
	builtText string

	protected = sync.OnceValue(func() table { return parseTable(protectedText) })
	built     = sync.OnceValue(func() table { return parseTable(builtText) })
)

// A table has the names of a data file, in lower case, by their first elements.
type table map[string][]row

type row struct{ name, what string }

func parseTable(text string) table {
	t, what := table{}, ""
	for line := range strings.Lines(text) {
		if heading, ok := strings.CutPrefix(line, "["); ok {
			what = strings.TrimRight(heading, "]\r\n")
		} else if line[0] != '#' {
			for name := range strings.FieldsSeq(strings.ToLower(line)) {
				first, _, _ := strings.Cut(name, "/")
				t[first] = append(t[first], row{name, what})
			}
		}
	}
	return t
}

// lookUp returns what a path is, and its part from the name that matched. A
// link counts also where it stands in the place of a directory on the way.
func (t table) lookUp(rel string, isLink bool) (what, tail string) {
	// A file system may ignore case.
	for tail = strings.ToLower(rel); tail != ""; {
		first, rest, _ := strings.Cut(tail, "/")
		for _, r := range t[first] {
			if tail == r.name || strings.HasSuffix(r.name, "/") && strings.HasPrefix(tail, r.name) || isLink && strings.HasPrefix(r.name, tail+"/") {
				return r.what, tail
			}
		}
		tail = rest
	}
	return "", ""
}

// PlainNames returns the protected names that are not within a protected directory.
func PlainNames() (names []string) {
	for first, rows := range protected() {
		if rows[0].name == first {
			names = append(names, first)
		}
	}
	return names
}

// starts reports whether a name is the first element of one in the table.
func (t table) starts(name string) bool { return t[strings.ToLower(name)] != nil }
