// Package cgroup gives a run its own cgroup, which is the kernel's way to limit the memory
// and processes of a whole process tree. It supports cgroup v2 only.
//
// The new cgroup is below the one that postern is in, and nothing above that is touched.
// So resource limits on postern bind the run too.
package cgroup

// Limits are resource limits for all of a run's processes together. A zero field sets none.
type Limits struct {
	Memory int64
	Tasks  int
}
