package secretkey

import (
	"slices"
	"strings"

	"github.com/postern/postern/internal/util/textfile"
)

// myCnfPrefix begins the key of the password in one of MySQL's option files.
const myCnfPrefix = "mycnf:"

// MyCnfKey returns the key that finds the password for a group suffix.
func MyCnfKey(suffix string) string { return myCnfPrefix + suffix }

// ParseMyCnf returns the options that the mysql or mariadb client takes from an option file, when it is run with
// --defaults-group-suffix=suffix. The last of two options counts. Their names are returned with hyphens, and without
// "loose-". An option with no value has "". It returns nil if no group has the suffix.
func ParseMyCnf(text, suffix string) map[string]string {
	groups := []string{"client", "mysql", "client-server", "client-mariadb", "mariadb-client"}
	options, isRead, hasSuffix := map[string]string{}, false, false
	for line := range strings.Lines(text) {
		line = textfile.Trim(line)
		if header, ok := strings.CutPrefix(line, "["); ok {
			header, _, _ = strings.Cut(header, "]")
			group := strings.ToLower(textfile.Trim(header))
			base, ok := strings.CutSuffix(group, strings.ToLower(suffix))
			ok = ok && slices.Contains(groups, base)
			isRead, hasSuffix = ok || slices.Contains(groups, group), hasSuffix || ok
		} else if isRead && line != "" && !strings.ContainsAny(line[:1], "#;!") {
			name, value, _ := strings.Cut(withoutComment(line), "=")
			options[strings.TrimPrefix(strings.ReplaceAll(textfile.Trim(name), "_", "-"), "loose-")] = optionValue(textfile.Trim(value))
		}
	}
	if !hasSuffix {
		return nil
	}
	return options
}

// withoutComment cuts an option's line at the first # that is not in quotes.
func withoutComment(line string) string {
	var quote byte
	for i := 0; i < len(line); i++ {
		switch c := line[i]; {
		case c == '\\' && quote != 0:
			i++
		case c == quote:
			quote = 0
		case quote == 0 && (c == '"' || c == '\''):
			quote = c
		case quote == 0 && c == '#':
			return line[:i]
		}
	}
	return line
}

func optionValue(text string) string {
	if n := len(text); n > 1 && (text[0] == '"' || text[0] == '\'') && text[n-1] == text[0] {
		text = text[1 : n-1]
	}
	if !strings.Contains(text, `\`) {
		return text
	}
	return strings.NewReplacer(`\\`, `\`, `\"`, `"`, `\'`, "'", `\s`, " ", `\n`, "\n", `\r`, "\r", `\t`, "\t", `\b`, "\b").Replace(text)
}
