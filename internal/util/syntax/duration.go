// Package syntax reads a length of time as people write it in policies and flags.
package syntax

import (
	"strconv"
	"strings"
	"time"
)

// ParseDuration takes what time.ParseDuration does, days, and a unit with no number. The result is positive.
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
