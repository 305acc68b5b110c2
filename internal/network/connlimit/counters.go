package connlimit

import (
	"sync/atomic"
	"time"
)

// A Quota is a semaphore that never waits. It is safe for concurrent use, and the zero value is ready.
type Quota struct{ held atomic.Int64 }

// Take claims a slot, and reports false if most are already held. After true, the caller must release it.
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

// A Window enforces a rate limit over a sliding window: no stretch of time has more
// events than the rate allows. The zero Window is empty. It is not safe for concurrent use.
type Window struct{ times []time.Time }

// Wait returns how long it is until one more event fits a rate of most events in each
// period. It returns 0 if the event fits now, or if most is 0, which means no rate limit.
func (w *Window) Wait(now time.Time, most int, period time.Duration) time.Duration {
	for len(w.times) > 0 && now.Sub(w.times[0]) >= period {
		w.times = w.times[1:]
	}
	if most == 0 || len(w.times) < most {
		return 0
	}
	return period - now.Sub(w.times[len(w.times)-most])
}

// Add counts an event.
func (w *Window) Add(now time.Time) { w.times = append(w.times, now) }
