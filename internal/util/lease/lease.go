// Package lease caches a value that expires, such as a token or the output of a password manager.
// One fetch serves every caller that waits for it, and a value that a server has rejected can be dropped.
package lease

import (
	"context"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
)

// A Term says how long a Lease keeps the result of a fetch.
type Term struct {
	// Renew is the age from which Get starts a new fetch. For a failed fetch, it is the pause before the next try.
	Renew time.Duration
	// Valid is the age up to which Get still returns the value while it is being renewed. It must not be less than Renew.
	Valid time.Duration
}

// For returns the term of a value that is used for d, and fetched again only when it is needed after that.
func For(d time.Duration) Term { return Term{d, d} }

// Expiring returns the term of a token that its server accepts for life. The token is renewed in the background five
// minutes before its end, and is not used in its last 30 seconds, so that a request with it can still arrive in time.
// Both margins shrink for a short life.
func Expiring(life time.Duration) Term {
	life = max(life, 0)
	return Term{life - min(5*time.Minute, life/2), life - min(30*time.Second, life/4)}
}

// A Lease caches the result of Fetch. It is safe for concurrent use once its exported fields are set.
type Lease[T any] struct {
	// Fetch gets a new value. It runs on after its callers have left, so that a client that times out and tries again
	// finds the result. It must therefore have a timeout of its own.
	Fetch func() (T, Term, error)
	// Logger, unless it is nil, gets debug lines about each fetch. They have Fetch's errors, but never the value.
	Logger hclog.Logger

	mu           sync.Mutex
	value        T
	renew, until time.Time // both are zero when there is no value, except that a failed fetch sets renew
	latest       *attempt[T]
}

type attempt[T any] struct {
	done  chan struct{} // closed once the other fields are set
	value T
	err   error
	ended bool // guarded by the Lease's mutex
}

// before checks both clocks: the wall clock can be set back, and the monotonic clock stops while a laptop sleeps.
func before(now, deadline time.Time) bool {
	return now.Before(deadline) && now.Round(0).Before(deadline)
}

// Get returns the cached value if it is still valid. Otherwise it waits for a fetch, or returns the error of one that
// has just failed.
func (l *Lease[T]) Get(ctx context.Context) (value T, err error) {
	l.mu.Lock()
	now := time.Now()
	cached, valid := l.value, before(now, l.until)
	if !before(now, l.renew) && (l.latest == nil || l.latest.ended) {
		why := l.whyFetch(valid)
		l.latest = &attempt[T]{done: make(chan struct{})}
		go l.run(l.latest, why)
	}
	a := l.latest
	l.mu.Unlock()
	if valid {
		return cached, nil
	}
	select {
	case <-a.done:
		return a.value, a.err
	case <-ctx.Done():
		return value, ctx.Err()
	}
}

func (l *Lease[T]) whyFetch(valid bool) string {
	switch {
	case l.latest == nil:
		return "first use"
	case l.latest.err != nil:
		return "the last try failed"
	case l.until.IsZero():
		return "rejected"
	case valid:
		return "expires soon"
	}
	return "expired"
}

func (l *Lease[T]) run(a *attempt[T], why string) {
	defer close(a.done)
	l.debug("fetching", "why", why)
	value, term, err := l.Fetch()
	if err != nil {
		l.debug("fetch failed", "error", err, "retry_in", term.Renew)
	} else {
		l.debug("fetched", "renew_in", term.Renew.Round(time.Second))
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now()
	a.value, a.err, a.ended, l.renew = value, err, true, now.Add(term.Renew)
	if err == nil {
		l.value, l.until = value, now.Add(term.Valid)
	}
}

func (l *Lease[T]) debug(message string, args ...any) {
	if l.Logger != nil {
		l.Logger.Debug(message, args...)
	}
}

// Drop forgets the cached value if rejected reports true for it. The test keeps a late rejection of an old value from
// discarding its replacement. Drop does not end the pause after a failed fetch.
func (l *Lease[T]) Drop(rejected func(T) bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.until.IsZero() || !rejected(l.value) {
		return
	}
	if l.until = (time.Time{}); l.latest.err == nil {
		l.renew = time.Time{}
	}
}
