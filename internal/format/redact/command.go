package redact

import (
	"regexp"
	"slices"
	"strings"
	"sync"
)

// The patterns below see a command's arguments joined by NULs. White space
// separates words too, since an argument can be a line of shell.
const (
	wordStart = `(?:^|[\x00\s"'])`
	// laterWord skips to a later word of the same command.
	laterWord = `(?:[\x00 ][^;|&\n]*?)??[\x00 ]`
	quoted    = `"([^"\x00]+)"|'([^'\x00]+)'`
	// value is the rest of a word.
	value = `(?:` + quoted + `|([^\x00\s"']+))`
	// next is the following word, unless that is an option.
	next = `(?:\x00([^-\x00][^\x00]*)|[ \t]+(?:` + quoted + `|([^-\x00\s"'][^\x00\s"']*)))`
	// secretName ends the name of an option, a variable, a header or a field.
	secretName = `(?i:password|passwd|passphrase|storepass|keypass|[-_]pass|[-_]pwd|secret|token|bearer|credentials?|[-_]auth|` +
		`(?:api|access|secret|private|auth|account|master|license|subscription)[-_]?key)`
)

var secretNames = []string{"pass", "pwd", "secret", "token", "bearer", "credential", "auth", "key"}

// A rule masks what the groups of its pattern match. The pattern is compiled
// and tried only for text that holds one of the hints, which are in lower case.
type rule struct {
	hints   []string
	pattern func() *regexp.Regexp
}

func newRule(pattern string, hints ...string) rule {
	return rule{hints, sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(pattern) })}
}

var rules = []rule{
	newRule(`PRIVATE KEY(?: BLOCK)?-----([^\x00]+?)(?:-----END|\x00|$)`, "private key"),
	// https://me:PASSWORD@host
	newRule(`://[^\x00\s/:]*:([^\x00\s/]+)@`, "@"),
	// curl -u me:PASSWORD, but not docker run -u 1000:1000
	newRule(wordStart+`(?:-[a-zA-Z]*?[uU]|-a[\x00 ]|--(?:proxy-)?(?:user|auth|creds)[=\x00 ])`+
		`(?:\x00[^\d\x00\s:][^\x00\s:]*:([^\x00/][^\x00]*)|\x00?:([^\x00]+)|`+
		` *(?:"[^\x00":]*:([^\x00"]+)"|'[^\x00':]*:([^\x00']+)'|(?:[^\d\x00\s:][^\x00\s:]*)?:([^\x00\s/][^\x00\s]*)))`, ":"),
	// Authorization: Bearer TOKEN
	newRule(`(?:(?i:authorization|cookie)|`+secretName+`): +([^\x00\n"']+)|(?i:authorization|cookie|-key|-token):([^\x00\n"']+)`,
		append([]string{"cookie"}, secretNames...)...),
	// --password=PASSWORD and TOKEN=VALUE, as a whole argument and within one
	newRule(`\x00[-\w.]*`+secretName+`=([^\x00]+)|(?:`+secretName+`|_KEY|[?&](?i:key|sig|signature|x-amz-signature))=(?:`+quoted+`|([^\x00\s"'&]+))`,
		append([]string{"sig"}, secretNames...)...),
	// --password PASSWORD and npm config set _authToken TOKEN
	newRule(wordStart+`(?:-|set[\x00 ])[^\x00\s=]*`+secretName+next, secretNames...),
	// {"password": "PASSWORD"}
	newRule(secretName+`\\?" *: *\\?"((?:[^\x00"\\]|\\[^\x00"])+)`, secretNames...),
	// The one-letter options that mean a password only to some programs.
	newRule(`\b(?:mysql|mariadb)[-\w]*`+laterWord+`-p`+value, "mysql", "mariadb"),
	newRule(`\b(?:sshpass|login|mongo\w*)`+laterWord+`-p(?:`+next+`|`+value+`)`, "sshpass", "login", "mongo"),
	newRule(`\b(?:redis-cli`+laterWord+`-a|(?:zip|unzip|sqlcmd)`+laterWord+`-P|openssl`+laterWord+`-pass(?:in|out))`+next, "redis-cli", "zip", "sqlcmd", "openssl"),
}

// Command returns args without the passwords in URLs, the values of the usual
// options, variables and headers for secrets, and what Tokens masks.
func Command(args []string) []string {
	if len(args) == 0 {
		return args
	}
	text := strings.Join(args, "\x00")
	lower := strings.ToLower(text)
	for _, r := range rules {
		if slices.ContainsFunc(r.hints, func(hint string) bool { return strings.Contains(lower, hint) }) {
			text = r.apply(text)
		}
	}
	return strings.Split(Tokens(text), "\x00")
}

func (r rule) apply(text string) string {
	var masked strings.Builder
	done := 0
	for _, match := range r.pattern().FindAllStringSubmatchIndex(text, -1) {
		for group := range slices.Chunk(match[2:], 2) {
			if group[0] >= 0 {
				masked.WriteString(text[done:group[0]])
				masked.WriteString(Mark)
				done = group[1]
			}
		}
	}
	return masked.String() + text[done:]
}
