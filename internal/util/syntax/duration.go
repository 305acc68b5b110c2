// Package syntax parses the small values that users write in policies and flags: durations, sizes and names.
package syntax

import (
	"strconv"
	"strings"
	"time"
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
