//go:build !linux

package run

func foreignOwner(string) uint32 { return 0 }
