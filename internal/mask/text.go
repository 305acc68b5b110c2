package mask

import (
	"bytes"
	"regexp"
	"strings"
	"sync"

	"github.com/postern/postern/internal/textfile"
)

const (
	// Placeholder stands for a value for which no credential has one.
	Placeholder = "hidden-by-postern"
	// MaxSize is that of the largest file that is masked line by line.
	MaxSize = 1 << 20

	// Notice is all that is seen of a file that is masked whole.
	Notice = "# postern hides this file from the sandbox, as it holds secrets. The user can lift that with reveal in the policy.\n"
	header = "# postern hides the secrets in this file from the sandbox, and so it is read-only here. The user can edit it outside,\n" +
		"# make a value work with a credential in the policy, or lift this with reveal.\n"
)

// A Masker makes the text that a sandbox sees.
type Masker struct {
	// Placeholders replace the values of these names, whatever those are.
	Placeholders map[string]string
	// Known is text that the sandbox can read anyway, such as a template. A line that is in it is no secret.
	Known string
}

// Mask returns nil if a file has no secret.
func (m Masker) Mask(kind Kind, data []byte) []byte {
	if len(bytes.TrimSpace(data)) == 0 && m.Placeholders == nil {
		return nil
	}
	text, err := textfile.Decode(data)
	switch {
	case kind == MaybeKey && !bytes.Contains(data, []byte("PRIVATE KEY")):
		return nil
	case kind == Whole, kind == MaybeKey, err != nil, len(data) > MaxSize:
		return []byte(Notice)
	}
	// What has been masked, and then copied inside, has its header already.
	body := strings.TrimPrefix(text, header)
	if masked := m.maskLines(kind, body); masked != body || m.Placeholders != nil {
		return []byte(header + masked)
	}
	return nil
}

var patterns = sync.OnceValue(func() (p struct{ assignment, secretName, reference, plain, url, password, longWord *regexp.Regexp }) {
	p.assignment = regexp.MustCompile(`^(\s*(?:[#;]+\s*)?(?:export\s+)?)("?[\w./:@%~-]*?[\w-]"?)(\s*=\s*|:\s+)(.*?)\s*$`)
	p.secretName = regexp.MustCompile(`(?i)secret|token|pass|pwd|credential|auth|private|salt|webhook|signing|cookie|dsn|key("|_?id|_base)?$|(^|[_.-])(pw|pin|key|code|seed)([_.-]|$)|^"?bundle_\w+__`)
	p.reference = regexp.MustCompile(`^\$(\{?[A-Z_][A-Z0-9_]*\}?)$|^(?i:true|false|yes|no|on|off|null|none|0|1)$`)
	// A word has letters of one case but for its first, and perhaps a few digits, as in "Redis6" or "us-east-1".
	const word = `(?:[A-Z]?[a-z]{1,15}\d{0,2}|[A-Z]{1,15}\d{0,2}|\d{1,6}[a-zA-Z]{0,2})`
	const gap = `[-_ ./:,@*$~\[\]{}()"'=;]`
	p.plain = regexp.MustCompile(`^` + gap + `*(?:` + word + `(?:` + gap + `+` + word + `)*` + gap + `*)?$`)
	p.url = regexp.MustCompile(`(?i)\b([a-z][a-z0-9+.-]*://)([^\s"'/]*@|[^\s"'/:]*:[^\s"']*@)?([^\s"'@]*)`)
	p.password = regexp.MustCompile(`(?i)(pass|pwd|secret|token|key)\w*\s*[=:]\s*"?[^\s"$]`)
	p.longWord = regexp.MustCompile(`[\w+/=-]{16,}`)
	return p
})

func (m Masker) maskLines(kind Kind, text string) string {
	known := map[string]bool{}
	for line := range strings.Lines(m.Known) {
		known[strings.TrimSpace(line)] = true
	}
	var out strings.Builder
	for text != "" {
		line, rest, hasEnd := strings.Cut(text, "\n")
		text = rest
		parts := patterns().assignment.FindStringSubmatch(line)
		if parts == nil && kind == Settings {
			parts = yarnAssignment(line)
		}
		var masked string
		if parts == nil || kind == Variables && maskLongWords(parts[2]) != parts[2] && !isName(parts[2]) {
			masked = maskProse(kind, line)
		} else {
			value, isWhole := parts[4], true
			if !strings.ContainsAny(parts[1], "#;") {
				value, text, isWhole = takeValue(value, text)
			}
			if masked = m.maskAssignment(kind, parts, value); masked == "" && isWhole {
				masked = line
			} else if masked == "" {
				masked = parts[1] + parts[2] + parts[3] + value
			}
		}
		if known[strings.TrimSpace(line)] && text == rest && (parts == nil || m.Placeholders[parts[2]] == "") {
			masked = line
		}
		if out.WriteString(masked); hasEnd {
			out.WriteByte('\n')
		}
	}
	return out.String()
}

// isName tells a variable's name from a line of base64, which may end in an equals sign.
func isName(text string) bool { return text == strings.ToUpper(text) || text == strings.ToLower(text) }

// yarnAssignment reads a line of the form `name "value"`.
func yarnAssignment(line string) []string {
	if name, value, ok := strings.Cut(line, ` "`); ok && !strings.ContainsAny(name, " #;") {
		return []string{line, "", name, " ", `"` + value}
	}
	return nil
}

// takeValue adds the lines that a value goes on in: up to its closing quote, after a backslash, or to the end of a here document.
func takeValue(value, rest string) (whole, after string, isOneLine bool) {
	isOpen := func(string) bool { return false }
	switch quote := value[:min(1, len(value))]; {
	case strings.HasPrefix(value, "<<"):
		end := strings.Trim(value, `<-~"' `)
		isOpen = func(last string) bool { return strings.TrimSpace(last) != end }
	case strings.HasSuffix(value, `\`):
		isOpen = func(last string) bool { return strings.HasSuffix(last, `\`) }
	case quote != "" && strings.Contains("\"'`", quote) && !closes(value[1:], quote):
		isOpen = func(last string) bool { return last == value || !closes(last, quote) }
	}
	lines := []string{value}
	for rest != "" && isOpen(lines[len(lines)-1]) {
		var line string
		line, rest, _ = strings.Cut(rest, "\n")
		lines = append(lines, line)
	}
	return strings.Join(lines, "\n"), rest, len(lines) == 1
}

func closes(text, quote string) bool {
	return strings.Contains(strings.ReplaceAll(text, `\`+quote, ""), quote)
}

// maskAssignment returns "" for a line that stays as it is.
func (m Masker) maskAssignment(kind Kind, parts []string, value string) string {
	start, name, quote := parts[1]+parts[2]+parts[3], parts[2], ""
	isComment := strings.ContainsAny(parts[1], "#;")
	bare, comment := value, ""
	if quote = value[:min(1, len(value))]; quote == `"` || quote == `'` {
		if end := strings.LastIndex(value, quote); end > 0 {
			bare, comment = value[1:end], value[end+1:]
		}
	} else if before, after, ok := strings.Cut(value, " #"); ok {
		bare, comment, quote = before, " #"+after, ""
	} else if quote = ""; strings.HasPrefix(value, "<<") {
		quote = `"`
	}
	masked := maskValue(kind, name, bare)
	switch placeholder := m.Placeholders[name]; {
	case placeholder != "" && !isComment:
		masked = placeholder
	case masked == bare && maskProse(kind, "#"+comment) == "#"+comment:
		return ""
	case masked == Placeholder && kind == Settings && !isComment:
		start = "# " + start // a tool would send it, and be refused
	}
	return start + quote + masked + quote + strings.TrimPrefix(maskProse(kind, "#"+comment), "#")
}

func maskValue(kind Kind, name, value string) string {
	p := patterns()
	switch isSecretName := p.secretName.MatchString(name); {
	case value == "", value == Placeholder, p.reference.MatchString(value):
		return value
	case isSecretName && (kind == Settings || !strings.HasSuffix(strings.ToLower(name), "url")):
		return Placeholder
	case p.url.MatchString(value) && p.url.FindString(value) == value:
		return maskURLs(value)
	case kind == Settings:
		return maskURLs(value)
	case p.plain.MatchString(value) && !p.password.MatchString(value) && !p.url.MatchString(value):
		return value
	}
	return Placeholder
}

// maskURLs hides passwords, and a path or query that may hold a token. It keeps the host, which says what the URL is for.
func maskURLs(text string) string {
	p := patterns()
	return p.url.ReplaceAllStringFunc(text, func(url string) string {
		parts := p.url.FindStringSubmatch(url)
		scheme, login, rest := parts[1], parts[2], parts[3]
		if user, password, ok := strings.Cut(strings.TrimSuffix(login, "@"), ":"); ok && !p.reference.MatchString(password) {
			login = user + ":" + Placeholder + "@"
		}
		if user, _, _ := strings.Cut(strings.TrimSuffix(login, "@"), ":"); !p.plain.MatchString(user) && user != Placeholder {
			login = Placeholder + "@"
		}
		if at := strings.IndexAny(rest, "/?;#"); at >= 0 {
			if path := strings.NewReplacer("?", "/", "&", "/").Replace(rest[at:]); !p.plain.MatchString(path) || p.password.MatchString(path) {
				rest = rest[:at] + "/" + Placeholder
			}
		}
		return maskLongWords(scheme + login + rest)
	})
}

// maskProse deals with a comment, a command, or any other line that assigns nothing.
func maskProse(kind Kind, line string) string {
	p := patterns()
	trimmed := strings.TrimSpace(line)
	isComment := trimmed == "" || trimmed[0] == '#' || trimmed[0] == ';'
	if kind == Variables && !isComment && (!p.plain.MatchString(trimmed) || p.password.MatchString(trimmed)) {
		return "# " + Placeholder
	} else if at := p.password.FindStringIndex(line); at != nil && !strings.HasSuffix(line, Placeholder) {
		line = line[:at[1]-1] + Placeholder
	}
	return maskLongWords(maskURLs(line))
}

// maskLongWords hides what looks like a token, wherever it stands.
func maskLongWords(text string) string {
	p := patterns()
	return p.longWord.ReplaceAllStringFunc(text, func(word string) string {
		if p.plain.MatchString(word) || !strings.ContainsAny(word, "0123456789") {
			return word
		}
		return Placeholder
	})
}
