package syntax

import (
	"errors"
	"strings"

	"github.com/postern/postern/internal/util/textfile"
)

// CheckSecretName returns an error if name can't name a stored secret. The error doesn't quote name, which
// may be a secret typed in the wrong place.
func CheckSecretName(name string) error {
	switch {
	case strings.Contains(name, "="):
		return errors.New(`a secret's name has no "=" in it; give the name alone`)
	case name == "" || name[0] == '-' || name != textfile.Trim(name) || name != textfile.Printable(strings.ToValidUTF8(name, "")):
		return errors.New(`a secret's name is one line of text that neither starts with "-" nor has spaces around it`)
	}
	return nil
}

// Alphanumeric reports whether text has only ASCII letters, digits and the characters in extra. It is true for "".
func Alphanumeric(text, extra string) bool {
	return !strings.ContainsFunc(text, func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && !strings.ContainsRune(extra, r)
	})
}
