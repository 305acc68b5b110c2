// Package syntax parses the small values that users write in policies and flags: durations, sizes and names.
package syntax

import (
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/postern/postern/internal/util/textfile"
)

// ParseDuration accepts what time.ParseDuration does, a number of days such as "3d", and a unit alone such as
// "m". It accepts only positive durations.
func ParseDuration(text string) (time.Duration, bool) {
	if text != "" && text[0] >= 'a' && text[0] <= 'z' {
		text = "1" + text
	}
	if days, ok := strings.CutSuffix(text, "d"); ok {
		n, err := strconv.ParseUint(days, 10, 16)
		return time.Duration(n) * 24 * time.Hour, err == nil && n > 0
	}
	d, err := time.ParseDuration(text)
	return d, err == nil && d > 0
}

// ParseSize takes a whole number and a unit, as in "500MB" or "2GiB". The result is positive, and in bytes.
func ParseSize(text string) (int64, bool) {
	unit := strings.TrimLeft(text, "0123456789")
	n, err := strconv.ParseUint(strings.TrimSuffix(text, unit), 10, 22)
	scale := map[string]int64{
		"kb": 1e3, "mb": 1e6, "gb": 1e9, "tb": 1e12, "kib": 1 << 10, "mib": 1 << 20, "gib": 1 << 30, "tib": 1 << 40,
	}[strings.ToLower(strings.TrimSpace(unit))]
	return int64(n) * scale, err == nil && n > 0 && scale > 0
}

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
