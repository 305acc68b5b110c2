//go:build !linux

package run

import "github.com/postern/postern/sandbox"

// nameStrays is only for a sandbox.
func (*session) nameStrays(*sandbox.Layout) (duty, error) { return duty{}, nil }
