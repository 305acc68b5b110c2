package lease

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

const failurePause = 2 * time.Second

func TestALeaseIsRenewedOnceAndAhead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var fetches atomic.Int32
		var down atomic.Bool
		l := Lease[int32]{Fetch: func() (int32, Term, error) {
			n := fetches.Add(1)
			if time.Sleep(time.Second); down.Load() {
				return 0, For(failurePause), errors.New("down")
			}
			return n, Expiring(time.Hour), nil
		}}
		// A value of 0 stands for an error.
		want := func(when string, value, fetched int32) {
			t.Helper()
			var all sync.WaitGroup
			for range 50 {
				all.Go(func() {
					if got, err := l.Get(t.Context()); got != value || (err != nil) != (value == 0) {
						t.Errorf("%s: got %d, %v; want %d", when, got, err, value)
					}
				})
			}
			all.Wait()
			if time.Sleep(1500 * time.Millisecond); fetches.Load() != fetched {
				t.Fatalf("%s: %d fetches, want %d", when, fetches.Load(), fetched)
			}
		}
		gone, cancel := context.WithCancel(t.Context())
		cancel()
		if _, err := l.Get(gone); !errors.Is(err, context.Canceled) {
			t.Errorf("a caller that has left: got %v", err)
		}
		want("at first", 1, 1)
		time.Sleep(54 * time.Minute)
		want("with six minutes left", 1, 1)
		time.Sleep(2 * time.Minute)
		want("with four minutes left", 1, 2)
		want("once renewed", 2, 2)

		l.Drop(func(held int32) bool { return held == 1 })
		want("after an old value was rejected", 2, 2)
		l.Drop(func(held int32) bool { return held == 2 })
		want("after the value was rejected", 3, 3)

		down.Store(true)
		time.Sleep(56 * time.Minute)
		want("when renewing fails", 3, 4)
		want("just after a failure", 3, 4)
		time.Sleep(4 * time.Minute)
		want("once expired", 0, 5)
		down.Store(false)
		time.Sleep(failurePause)
		want("when the issuer is back", 6, 6)
	})
}

func TestAFixedTermIsNotRenewedAheadAndDropEndsNoPause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fetches, term := 0, For(time.Minute)
		var failure error
		l := Lease[int]{Fetch: func() (int, Term, error) { fetches++; return fetches, term, failure }}
		want := func(when string, fetched int) {
			t.Helper()
			_, _ = l.Get(t.Context())
			if synctest.Wait(); fetches != fetched {
				t.Fatalf("%s: %d fetches, want %d", when, fetches, fetched)
			}
		}
		want("at first", 1)
		time.Sleep(time.Minute - time.Millisecond)
		want("just before the end", 1)
		time.Sleep(time.Millisecond)
		failure = errors.New("down")
		want("at the end", 2)
		l.Drop(func(int) bool { return true })
		if want("after a rejection in the pause", 2); !errors.Is(getError(t, &l), failure) {
			t.Error("the failure was not returned in the pause")
		}
	})
}

func getError(t *testing.T, l *Lease[int]) error {
	_, err := l.Get(t.Context())
	return err
}
