package syntax

import (
	"strconv"
	"strings"
)

// ParseSize takes a whole number and a unit, as in "500MB" or "2GiB". The result is positive, and in bytes.
func ParseSize(text string) (int64, bool) {
	unit := strings.TrimLeft(text, "0123456789")
	n, err := strconv.ParseUint(strings.TrimSuffix(text, unit), 10, 22)
	scale := map[string]int64{
		"kb": 1e3, "mb": 1e6, "gb": 1e9, "tb": 1e12, "kib": 1 << 10, "mib": 1 << 20, "gib": 1 << 30, "tib": 1 << 40,
	}[strings.ToLower(strings.TrimSpace(unit))]
	return int64(n) * scale, err == nil && n > 0 && scale > 0
}
