package connlimit

import "sync/atomic"

// A Quota is a semaphore that never waits. It is safe for concurrent use, and the zero value is ready.
type Quota struct{ held atomic.Int64 }

// Take claims a slot, and reports false if most are already held. After true, call Give.
func (q *Quota) Take(most int64) bool {
	for {
		held := q.held.Load()
		if held >= most {
			return false
		} else if q.held.CompareAndSwap(held, held+1) {
			return true
		}
	}
}

// Give releases a slot.
func (q *Quota) Give() { q.held.Add(-1) }
