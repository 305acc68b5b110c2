// Package cgroup gives a run a cgroup v2 of its own, below the one that postern is in.
//
// It touches nothing above that one, so limits on postern bind the run too.
package cgroup

// Limits are of all the processes together. Zero is no limit.
type Limits struct {
	Memory int64
	Tasks  int
}
