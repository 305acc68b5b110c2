package connlimit

// descriptorLimit is none: handles run out only when memory does.
func descriptorLimit() uintptr { return ^uintptr(0) }
