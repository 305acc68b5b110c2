package approval

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/policy"
)

func TestWaitingRequestsAreBoundedInNumberAndTime(t *testing.T) {
	pol, err := policy.Load(policy.Config{})
	if err != nil {
		t.Fatal(err)
	}
	synctest.Test(t, func(t *testing.T) {
		q := &Queue{
			Policy: func() *policy.Policy { return pol }, Announce: func(context.Context, Question) {},
			Record: func(audit.Event) (uint64, error) { return 1, nil },
		}
		outcomes, began := make(chan audit.Reason), time.Now()
		for range maxWaiting + 1 {
			go func() {
				e := audit.Event{Kind: audit.Connect, Decision: audit.Ask, Host: "a.test", Port: 443}
				outcomes <- q.Ask(t.Context(), e, func() policy.Decision { return policy.Decision{Verdict: policy.Ask} }).Reason
			}()
		}
		if got := <-outcomes; got != audit.QueueFull || time.Since(began) > 0 {
			t.Errorf("one too many got %s after %v", got, time.Since(began))
		}
		for range maxWaiting {
			if got := <-outcomes; got != audit.Unanswered || time.Since(began) != pol.Settings().Approver.Timeout {
				t.Errorf("one within the limit got %s after %v", got, time.Since(began))
			}
		}
	})
}
