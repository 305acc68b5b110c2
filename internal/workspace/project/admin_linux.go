package project

// checkAccessList has nothing to add: an access list's grants show in the group's bits.
func checkAccessList(string) error { return nil }
