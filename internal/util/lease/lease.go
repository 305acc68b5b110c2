// Package lease keeps a value that expires, and gets the next one in good time.
package lease

import (
	"context"
	"net/http"
	"sync"
	"time"
)

const (
	// A value is renewed this long before its end, or halfway if that is later.
	renewAhead = 5 * time.Minute
	// It is not handed out in its last moments, so that a request can still arrive.
	lastMoments = 30 * time.Second
	// failurePause keeps a busy client from hammering an issuer that is down.
	failurePause = 2 * time.Second
)

// A Lease fetches once, however many want its value. It is safe for concurrent use.
type Lease[T any] struct {
	// Fetch returns a value and how long it lasts. It goes on when those who wait
	// for it leave, so it must have a time limit of its own.
	Fetch func() (T, time.Duration, error)

	mu           sync.Mutex
	value        T
	renew, until time.Time
	latest       *attempt[T]
}

type attempt[T any] struct {
	done  chan struct{} // closed once the rest is set
	value T
	err   error
	ended time.Time // guarded by the Lease's mutex
}

// now has no monotonic reading, since that clock stops while a laptop sleeps.
func now() time.Time { return time.Now().Round(0) }

// Get waits only if there is no value to use meanwhile.
func (l *Lease[T]) Get(ctx context.Context) (value T, err error) {
	l.mu.Lock()
	t, a := now(), l.latest
	if !t.Before(l.renew) && (a == nil || !a.ended.IsZero() && (a.err == nil || t.Sub(a.ended).Abs() >= failurePause)) {
		a = &attempt[T]{done: make(chan struct{})}
		l.latest = a
		go l.run(a)
	}
	held, usable := l.value, t.Before(l.until)
	l.mu.Unlock()
	if usable {
		return held, nil
	}
	select {
	case <-a.done:
		return a.value, a.err
	case <-ctx.Done():
		return value, ctx.Err()
	}
}

func (l *Lease[T]) run(a *attempt[T]) {
	defer close(a.done)
	value, life, err := l.Fetch()
	l.mu.Lock()
	defer l.mu.Unlock()
	if a.value, a.err, a.ended = value, err, now(); err == nil {
		life = max(life, 0)
		l.value, l.renew, l.until = value, a.ended.Add(life-min(renewAhead, life/2)), a.ended.Add(life-min(lastMoments, life/4))
	}
}

// Drop forgets the value if it is the one that a server has rejected.
func (l *Lease[T]) Drop(rejected func(T) bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.until.IsZero() && rejected(l.value) {
		l.renew, l.until = time.Time{}, time.Time{}
	}
}

// Left returns the time until expires by the clock of the server that sent
// reply, which ours may not agree with.
func Left(expires time.Time, reply http.Header) time.Duration {
	if date, err := http.ParseTime(reply.Get("Date")); err == nil {
		return expires.Sub(date)
	}
	return time.Until(expires)
}
