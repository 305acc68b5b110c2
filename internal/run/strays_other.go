//go:build !linux

package run

// reportStrays is never reached, because a sandbox needs Linux.
func (*runner) reportStrays() error { return nil }
