package describe

import "time"

// Bytes writes a size as a policy would.
func Bytes(n int64) string { return bytes(n) }

// Duration writes a length of time as a policy would.
func Duration(d time.Duration) string { return duration(d) }
