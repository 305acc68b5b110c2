package project

// checkAccessList has nothing to check on Linux, where an ACL's grants show in the group's permission bits.
func checkAccessList(string) error { return nil }
