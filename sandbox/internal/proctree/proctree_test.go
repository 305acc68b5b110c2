//go:build linux

package proctree

import "testing"

func TestHoldsWalksUpwardsOnlyWhileThatCanHelp(t *testing.T) {
	const root, pid = Root(10), 30
	for name, c := range map[string]struct {
		parents []int // what /proc says, in turn
		want    bool
	}{
		"a grandchild":                     {[]int{20, 10}, true},
		"another's child":                  {[]int{20, 1}, false},
		"a process that has ended":         {[]int{gone}, false},
		"one whose parent has just ended":  {[]int{20, gone, 10}, true},
		"one whose parent is hidden":       {[]int{20, gone, 20, gone}, false},
		"one that came into the container": {[]int{20, 0}, false},
	} {
		left := c.parents
		got := root.contains(pid, func(int) (next int) {
			if len(left) == 0 {
				t.Fatalf("%s: it walks on", name)
			}
			next, left = left[0], left[1:]
			return next
		})
		if got != c.want || len(left) > 0 {
			t.Errorf("%s: got %v, with %v unread", name, got, left)
		}
	}
}
