package fspath

import "slices"

// Left returns the directories that the route enters and then leaves by "..".
func (r Route) Left() []string { return slices.Clone(r.left) }
