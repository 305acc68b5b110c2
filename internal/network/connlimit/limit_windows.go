package connlimit

// descriptorLimit is unbounded, because Windows runs out of handles only when it runs out of memory.
func descriptorLimit() uintptr { return ^uintptr(0) }
