package syntax

import (
	"errors"
	"strings"

	"github.com/postern/postern/internal/util/textfile"
)

// CheckSecretName says what is wrong with a name. It doesn't quote it: it may be a secret in the wrong place.
func CheckSecretName(name string) error {
	switch {
	case strings.Contains(name, "="):
		return errors.New(`a secret's name has no "=" in it; give the name alone`)
	case name == "" || name[0] == '-' || name != textfile.Trim(name) || name != textfile.Printable(strings.ToValidUTF8(name, "")):
		return errors.New(`a secret's name is one line of text that neither starts with "-" nor has spaces around it`)
	}
	return nil
}
