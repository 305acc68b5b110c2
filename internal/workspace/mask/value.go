package mask

import (
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/postern/postern/internal/format/redact"
)

type expressions struct{ assignment, reference, plain, url, password, login, word *regexp.Regexp }

// nameWord is compiled apart from the others, which most runs never need.
var nameWord = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`[A-Z]?[a-z]+|[A-Z]+\d?`) })

var patterns = sync.OnceValue(func() expressions {
	// An ordinary word is in one case or in camel case, perhaps with a few digits, as in "Redis6", "MyApp" or
	// "30s".
	const word = `(?:[A-Z]{0,3}[a-z]{1,15}\d{0,2}|[A-Z]{0,3}[a-z]{1,15}\d{0,2}(?:[A-Z][a-z]{2,15}){1,4}|[A-Z]{1,15}\d{0,2}|\d{1,10}[a-zA-Z]{0,2})`
	const gap = `[-_ ./\\:,@*$~\[\]{}()"'=;?&]`
	return expressions{
		assignment: regexp.MustCompile(`^(\s*(?:[#;]+\s*)?(?:export\s+)?)("?[\w./:@%~-]*?[\w-]"?)(\s*=\s*|:\s+)(.*)$`),
		reference:  regexp.MustCompile(`^\$(?:[A-Z]+|[A-Z0-9]*_[A-Z0-9_]*|\{\w+(?::?-)?\}|\([a-z][^()\n]*\))$`),
		plain:      regexp.MustCompile(`^` + gap + `*(?:` + word + `(?:` + gap + `+` + word + `)*` + gap + `*)?$`),
		url:        regexp.MustCompile(`(?i)\b([a-z][a-z0-9+.-]*://)([^\s"'/]*@|[^\s"'/:]*:[^\s"']*@)?([^\s"'@,]*)`),
		password:   regexp.MustCompile(`(?i)((?:password|passwd|pass|pwd|secret|token|key|\bpw)["']?\s*[=:]\s*["']?|\bbearer )([^\s"'$][^\s"']*)`),
		login:      regexp.MustCompile(`\w[:/][^\s/]+@\w`),
		word:       regexp.MustCompile(`[\w+=!%^-]{8,}`),
	}
})

var (
	secretWords    = strings.Fields("auth cookie credential credentials dsn key keys mnemonic pass pat pin private psw pw salt secrets seed tokens webhook")
	secretEndings  = strings.Fields("key pass passphrase passwd password passwords pwd secret token")
	ordinaryWords  = strings.Fields("bypass compass hotkey monkey turkey valkey")
	settingEndings = strings.Fields("algorithm alias audience dir domain driver enabled expires expiry file header host in issuer length limit " +
		"method mode name path port provider region rounds secure size timeout ttl type uri url user username")
)

// isSecretName reports whether the words of a name suggest a secret. TOKEN_TTL and MAX_TOKENS do not, as they
// only describe one.
func isSecretName(name string) bool {
	if strings.HasPrefix(name, "BUNDLE_") && strings.Contains(name, "__") {
		return true // Bundler names a log-in by its host
	}
	words := nameWord().FindAllString(name[strings.LastIndexByte(name, ':')+1:], -1)
	for i, word := range words {
		words[i] = strings.ToLower(word)
	}
	if len(words) == 0 || slices.Contains(settingEndings, words[len(words)-1]) || words[0] == "max" || words[0] == "min" {
		return false
	}
	return slices.ContainsFunc(words, func(word string) bool {
		word = strings.TrimRight(word, "123456789")
		if slices.Contains(ordinaryWords, word) {
			return false
		}
		return slices.Contains(secretWords, word) || slices.ContainsFunc(secretEndings, func(end string) bool { return strings.HasSuffix(word, end) })
	})
}

func maskValue(kind Kind, name, value, quote string) string {
	p := patterns()
	switch {
	case slices.Contains([]string{"", Placeholder, "true", "false", "yes", "no", "on", "off", "null", "none", "0", "1"}, strings.ToLower(value)):
		return value
	case quote != "'" && p.reference.MatchString(value):
		return maskWords(value)
	case isSecretName(name), kind != Settings && strings.Contains(value, "\n"):
		return Placeholder
	case kind == Settings:
		return maskWords(value)
	case p.url.FindString(value) == value:
		return maskURL(value, true)
	case isHarmless(value):
		return value
	}
	return Placeholder
}

// isHarmless reports whether a text has only ordinary words, numbers, paths and URLs with no log-in.
func isHarmless(text string) bool {
	p := patterns()
	return p.plain.MatchString(text) && !p.password.MatchString(text) && !p.login.MatchString(text) && maskWords(text) == text
}

// maskURL hides a log-in's password. It keeps the host, which says what the URL is for.
// If strict, it hides a path or query that is not plainly harmless too.
func maskURL(url string, strict bool) string {
	p := patterns()
	parts := p.url.FindStringSubmatch(url)
	scheme, login, rest := parts[1], strings.TrimSuffix(parts[2], "@"), parts[3]
	switch user, password, ok := strings.Cut(login, ":"); {
	case login == "", login == "git", p.reference.MatchString(login), p.reference.MatchString(password) && p.plain.MatchString(user):
		login = parts[2]
	case ok && p.plain.MatchString(user):
		login = user + ":" + Placeholder + "@"
	default:
		login = Placeholder + "@"
	}
	if at := strings.IndexAny(rest, "/?;#"); at >= 0 && (strict && !p.plain.MatchString(rest[at:]) || p.password.MatchString(rest[at:])) {
		rest = rest[:at] + "/" + Placeholder
	}
	return maskTokens(scheme + login + rest)
}

// maskWords hides passwords and what looks like a token, in text that is otherwise left as it is.
func maskWords(text string) string {
	p := patterns()
	text = p.url.ReplaceAllStringFunc(text, func(url string) string { return maskURL(url, false) })
	return maskTokens(p.password.ReplaceAllString(text, "${1}"+Placeholder))
}

func hasToken(text string) bool { return maskTokens(text) != text }

// maskTokens hides each word that has a known token's form, mixes digits with letters of both cases, or is very long.
// A UUID stays: it names a feed or a tenant.
func maskTokens(text string) string {
	const dense, long = 16, 32
	p := patterns()
	return p.word.ReplaceAllStringFunc(text, func(word string) string {
		isMixed := word != strings.ToLower(word) && word != strings.ToUpper(word)
		isDense := len(word) >= dense && !strings.ContainsAny(word, "-_=") && strings.Trim(word, "0123456789") != ""
		isLong := isDense || len(word) >= long && (len(word) != len("00000000-0000-0000-0000-000000000000") || strings.Count(word, "-") != 4)
		if redact.Tokens(word) != word {
			return Placeholder
		}
		if !strings.ContainsAny(word, "0123456789") || !isMixed && !isLong || p.plain.MatchString(word) || strings.HasPrefix(word, "-X") {
			return word
		}
		return Placeholder
	})
}
