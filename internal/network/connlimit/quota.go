package connlimit

import "sync/atomic"

// A Quota counts what is held. It is safe for concurrent use, and the zero Quota holds nothing.
type Quota struct{ held atomic.Int64 }

// Take reports whether fewer than most were held. If so, Give must follow.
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

// Give undoes a Take.
func (q *Quota) Give() { q.held.Add(-1) }
