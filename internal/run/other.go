//go:build !linux

package run

// These are never reached, because a sandbox needs Linux.

func (*runner) limitResources() error { return nil }
func (*runner) reportStrays() error   { return nil }
func foreignOwner(string) uint32      { return 0 }
