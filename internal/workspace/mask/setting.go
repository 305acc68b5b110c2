package mask

import (
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/postern/postern/internal/format/redact"
)

type settingExpressions struct{ run, word, number, place *regexp.Regexp }

var settingPatterns = sync.OnceValue(func() settingExpressions {
	return settingExpressions{
		run:    regexp.MustCompile(`[\pL\d]+`),
		word:   regexp.MustCompile(`^(?:(?:\p{Lu}*\p{Ll}+(?:\p{Lu}\p{Ll}\p{Ll}+)*|\p{Lu}+|\p{Lo}+)\d{0,2}|\d{1,8}[a-zA-Z]{0,2}|\d{1,4}x\d{1,4})$`),
		number: regexp.MustCompile(`^-?\d{1,5}(?:\.\d{1,3}){0,3}(?:ms|[smhk%]|[kKMG]B)?$`),
		place:  regexp.MustCompile(`^(?:\.{1,2}$|~$|(?:\.{0,2}|~)/|\$\{[\w:]+\}(?:$|/)|[a-z][a-z0-9+]*://)`),
	}
})

const (
	switches = " true false yes no on off none null 0 1 "
	// identifiers end the names of values that look random, but only say which account or thing is meant.
	identifiers = " id ids uuid ref project org organization team tenant account workspace commit rev sha version "
	// counts end the names of numbers, which the rest of the name may make look secret.
	counts = " tokens ms seconds "
	// settingWords end the names of values that choose how a program behaves, as settingEndings do.
	settingWords = " accept agent attributes backend betas branch browser bucket caps channel channels collection color context database db device directory editor" +
		" effort email encoding endpoint engine env environment exporter features filter format hostname interval label lang language level locale location" +
		" namespace options pager platform preference profile projects protocol repo repository root schema scope scopes shell site stage style subdomain" +
		" term theme timezone tools toolsets transport tz zone "
	// commonValues are words that nobody would have as a password.
	commonValues = " all always auto debug default development disabled enabled error http info json never production run sse start stdio trace utf-8 verbose warn warning "
)

func isIn(list, word string) bool {
	return word != "" && !strings.Contains(word, " ") && strings.Contains(list, " "+strings.ToLower(word)+" ")
}

func lastWord(name string) string {
	words := append([]string{""}, nameWord().FindAllString(name, -1)...)
	return strings.ToLower(words[len(words)-1])
}

// IsSwitch reports whether a value is empty or only says yes or no, and so is no secret under any name.
func IsSwitch(value string) bool { return value == "" || isIn(switches, value) }

// LooksSecret reports whether the name or the form of a program's variable, option, header or parameter suggests
// a secret. A password that reads like a word has neither, so see IsKnownSetting too. The name may be "".
func LooksSecret(name, value string) bool {
	lower, last := strings.ToLower(name), lastWord(name)
	switch {
	case IsSwitch(value), isIn(counts, last) && strings.Trim(value, "0123456789") == "":
		return false
	case isSecretName(name), strings.Contains(lower, "authorization"), strings.Contains(lower, "session"), isIn(" sig signature code ", name):
		return true
	case redact.Command([]string{value})[0] != value, Logins(value) != value:
		return true
	case name == "PATH", last == "model", isIn(identifiers, last) && !strings.ContainsAny(value, "/ "):
		return false
	}
	return !IsWords(value) || Shell(value) != value
}

// IsKnownSetting reports whether a value that does not look secret is also known to be something else: a number,
// a path, a URL or a common word, or whatever its name says that it is, such as a level or a region.
func IsKnownSetting(name, value string) bool {
	p, last := settingPatterns(), lastWord(name)
	return IsSwitch(value) || isIn(commonValues, value) || p.number.MatchString(value) || p.place.MatchString(value) ||
		last == "model" || isIn(identifiers, last) || isIn(counts, last) || isIn(settingWords, last) || slices.Contains(settingEndings, last)
}

// IsWords reports whether text has only ordinary words and numbers, besides a few short names such as "k8s".
func IsWords(text string) bool {
	const longestWord, mostOdd = 24, 5
	odd := 0
	for _, run := range settingPatterns().run.FindAllString(text, -1) {
		if len(run) > longestWord || !settingPatterns().word.MatchString(run) || !isPronounceable(run) {
			odd += len(run)
		}
	}
	return odd <= mostOdd
}

// isPronounceable tells a long word from random letters, which have few vowels.
func isPronounceable(word string) bool {
	const short, lettersPerVowel = 13, 4
	vowels := 0
	for _, letter := range strings.ToLower(word) {
		if strings.ContainsRune("aeiouy", letter) || letter > 'z' {
			vowels++
		}
	}
	return len(word) <= short || vowels*lettersPerVowel > len(word)
}
