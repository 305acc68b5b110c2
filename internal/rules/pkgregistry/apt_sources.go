package pkgregistry

import (
	"slices"
	"strings"
)

// withoutComments drops the lines that start with #, and so keeps a deb822 paragraph whole.
func withoutComments(text string) string {
	var b strings.Builder
	for line := range strings.Lines(text) {
		if !strings.HasPrefix(strings.TrimSpace(line), "#") {
			b.WriteString(line)
		}
	}
	return b.String()
}

// oneLineURIs reads lines of the form "deb [OPTIONS] URI SUITE COMPONENT…".
func oneLineURIs(text string) []string {
	var uris []string
	for line := range strings.Lines(text) {
		line, _, _ = strings.Cut(line, "#")
		fields := strings.Fields(line)
		if len(fields) < 2 || fields[0] != "deb" && fields[0] != "deb-src" {
			continue
		}
		if fields = fields[1:]; fields[0][0] == '[' {
			_, rest, _ := strings.Cut(line, "]")
			fields = strings.Fields(rest)
		}
		if len(fields) > 0 {
			uris = append(uris, strings.Trim(fields[0], `"`))
		}
	}
	return uris
}

// deb822URIs reads paragraphs of "Field: value" lines, and skips those that are not enabled.
func deb822URIs(text string) []string {
	var uris []string
	fields, name := map[string]string{}, ""
	for line := range strings.Lines(text + "\n\n") {
		switch {
		case line == "\n":
			no := []string{"no", "false", "without", "off", "disable", "0"}
			if !slices.Contains(no, strings.ToLower(strings.TrimSpace(fields["enabled"]))) {
				uris = append(uris, strings.Fields(fields["uris"])...)
			}
			clear(fields)
		case line[0] == ' ' || line[0] == '\t':
			fields[name] += line
		default:
			key, value, _ := strings.Cut(line, ":")
			name = strings.ToLower(strings.TrimSpace(key))
			fields[name] = value
		}
	}
	return uris
}
