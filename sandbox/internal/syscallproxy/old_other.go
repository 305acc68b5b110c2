//go:build linux && !amd64

package syscallproxy

// The only other architecture that has a filter is arm64, which has none of the old calls.

func oldChanges() map[uint32]change { return nil }
func oldOpens() []uint32            { return nil }
