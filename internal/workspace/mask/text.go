package mask

import (
	"bytes"
	"cmp"
	"strings"

	"github.com/postern/postern/internal/util/textfile"
)

const (
	// Placeholder replaces a secret value, unless a credential has a placeholder of its own for it.
	Placeholder = "hidden-by-postern"
	// MaxSize is the size of the largest file that is masked line by line. A larger one is hidden entirely.
	MaxSize = 1 << 20

	// Mark begins every masked text.
	Mark = "# postern hides"
	// Notice is what the sandbox sees of a file that is hidden entirely.
	Notice = Mark + " this file from the sandbox, as it holds secrets. The user can lift that with reveal in the policy.\n"
	header = Mark + " the secrets in this file from the sandbox. Here it is read-only, can't be moved or deleted, and git passes over it.\n" +
		"# The user can edit it outside, make a value work with a credential in the policy, or lift this with reveal.\n"
)

// A Masker makes the text that a sandbox sees.
type Masker struct {
	// Placeholders maps a name to the placeholder that replaces its value, even if that value looks harmless.
	Placeholders map[string]string
	// DatabaseURL returns a value with a placeholder as its password, if a credential is for that log-in, and
	// otherwise "". It may be nil.
	DatabaseURL func(value string) string
	// Known is text that the sandbox can read anyway, such as a template. A line that is in it is no secret.
	Known string
}

// Mask returns the masked text of a file, or nil if the file has no secret.
func (m Masker) Mask(kind Kind, data []byte) []byte {
	if len(bytes.TrimSpace(data)) == 0 && m.Placeholders == nil || string(data) == Notice {
		return nil
	}
	text, err := textfile.Decode(data)
	if err != nil {
		text = string(data) // the tools that read these files take any bytes
	}
	switch {
	case kind == MaybeKey && !bytes.Contains(data, []byte("PRIVATE KEY")):
		return nil
	case kind == Whole, kind == MaybeKey, strings.Contains(text, "\x00"), len(data) > MaxSize:
		return []byte(Notice)
	}
	// What has been masked, and then copied inside, has its header already.
	body := strings.TrimPrefix(text, header)
	if masked := m.maskLines(kind, body); masked != body || m.Placeholders != nil {
		return []byte(header + masked)
	}
	return nil
}

// An assignment is a name with its value, which may go on over several lines.
type assignment struct{ prefix, name, sign, value string }

func (a assignment) String() string { return a.prefix + a.name + a.sign + a.value }

func (a assignment) isComment() bool { return strings.ContainsAny(a.prefix, "#;") }

func parseAssignment(kind Kind, line string) (assignment, bool) {
	if parts := patterns().assignment.FindStringSubmatch(line); parts != nil {
		// A line of base64 may end in an equals sign too.
		name := parts[2]
		return assignment{parts[1], name, parts[3], parts[4]}, kind == Settings || !hasToken(name) || name == strings.ToUpper(name) || name == strings.ToLower(name)
	}
	// Yarn's files and Java's properties need no sign.
	name, value, ok := strings.Cut(line, " ")
	return assignment{"", name, " ", value}, ok && kind == Settings && name != "" && !strings.ContainsAny(name, "#;")
}

func (m Masker) maskLines(kind Kind, text string) string {
	known := map[string]bool{}
	for line := range strings.Lines(m.Known) {
		known[strings.TrimSpace(line)] = true
	}
	var out strings.Builder
	for text != "" {
		line, rest, hasEnd := strings.Cut(text, "\n")
		masked := line
		a, ok := parseAssignment(kind, line)
		if text = rest; ok && !a.isComment() {
			a.value, text = takeValue(kind, a, rest)
		}
		switch {
		case known[strings.TrimSpace(line)] && text == rest && m.Placeholders[a.name] == "":
		case ok:
			masked = m.maskAssignment(kind, a).String()
		default:
			masked = maskProse(kind, line)
		}
		if out.WriteString(masked); hasEnd {
			out.WriteByte('\n')
		}
	}
	return out.String()
}

// takeValue returns a value with its continuation lines, and the text after them. A list or block is taken
// whole only if its name says that it is secret; otherwise each line is judged by itself.
func takeValue(kind Kind, a assignment, rest string) (value, after string) {
	depth := func(text string) int {
		return strings.Count(text, "(") + strings.Count(text, "[") + strings.Count(text, "{") - strings.Count(text, ")") - strings.Count(text, "]") - strings.Count(text, "}")
	}
	first := strings.TrimSpace(a.value)
	lines, open := []string{a.value}, depth(first)
	goesOn := func() bool { return false }
	last := func() string { return lines[len(lines)-1] }
	switch quote := first[:min(1, len(first))]; {
	case strings.HasPrefix(first, "<<"):
		goesOn = func() bool { return strings.TrimSpace(last()) != strings.Trim(first, `<-~"' `) }
	case strings.HasSuffix(first, `\`) && kind != Variables:
		goesOn = func() bool { return strings.HasSuffix(last(), `\`) }
	case strings.ContainsAny(quote, "\"'`") && !closes(first[1:], quote):
		goesOn = func() bool { return len(lines) == 1 || !closes(last(), quote) }
	case !isSecretName(a.name):
	case first != "" && strings.Trim(first, "|>+-") == "": // a block in YAML
		goesOn = func() bool { return strings.HasPrefix(rest, a.prefix+" ") }
	case first != "" && strings.ContainsAny(first[:1], "([{$"):
		goesOn = func() bool { return open > 0 }
	}
	for rest != "" && goesOn() {
		var line string
		line, rest, _ = strings.Cut(rest, "\n")
		lines, open = append(lines, line), open+depth(line)
	}
	return strings.Join(lines, "\n"), rest
}

func closes(text, quote string) bool {
	return strings.Contains(strings.ReplaceAll(text, `\`+quote, ""), quote)
}

// split takes a value's quotes and its comment off.
func (a assignment) split() (quote, unquoted, comment string) {
	if quote = a.value[:min(1, len(a.value))]; quote == `"` || quote == `'` {
		if end := strings.LastIndex(a.value, quote); end > 0 {
			return quote, a.value[1:end], a.value[end+1:]
		}
	}
	if strings.HasPrefix(a.value, "#") && strings.HasSuffix(a.sign, " ") {
		return "", "", a.value
	}
	unquoted, _, _ = strings.Cut(a.value, " #")
	unquoted = strings.TrimRight(unquoted, " \t\r")
	return "", unquoted, a.value[len(unquoted):]
}

func (m Masker) maskAssignment(kind Kind, a assignment) assignment {
	quote, unquoted, comment := a.split()
	masked := maskValue(kind, a.name, unquoted, quote)
	if placeholder := m.Placeholders[a.name]; placeholder != "" && !a.isComment() {
		masked = placeholder
	}
	if masked != unquoted && m.DatabaseURL != nil && !a.isComment() {
		masked = cmp.Or(m.DatabaseURL(unquoted), masked)
	}
	if masked == unquoted {
		a.value = quote + unquoted + quote + maskWords(comment)
		return a
	}
	if masked == Placeholder && kind == Settings && !a.isComment() {
		a.prefix = "# " + a.prefix // commented out, or a tool would send the placeholder and be refused
	} else if quote == "" && kind == Variables && strings.HasPrefix(a.sign, " ") {
		quote = `"` // as HCL and TOML need
	}
	// The comment may have the value that it had before.
	a.value = quote + masked + quote
	return a
}

// maskProse deals with a comment, a command, or any other line that assigns nothing.
func maskProse(kind Kind, line string) string {
	trimmed := strings.TrimSpace(line)
	if kind == Variables && trimmed != "" && trimmed[0] != '#' && !isHarmless(trimmed) {
		return "# " + Placeholder
	}
	return maskWords(line)
}
