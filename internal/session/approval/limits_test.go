package approval

import (
	"context"
	"strings"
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

func TestEachCommandIsAskedAboutAndNoneIsLogged(t *testing.T) {
	pol, err := policy.Load(policy.Config{})
	if err != nil {
		t.Fatal(err)
	}
	synctest.Test(t, func(t *testing.T) {
		q := &Queue{
			Policy: func() *policy.Policy { return pol }, Announce: func(context.Context, Question) {},
			Record: func(e audit.Event) (uint64, error) {
				if e.Args != nil {
					t.Errorf("%q is logged", e.Args)
				}
				return 1, nil
			},
		}
		for _, command := range []string{"id", "id", "rm -r /\x1b", strings.Repeat("a", maxPath)} {
			e := audit.Event{Kind: audit.HTTP, Decision: audit.Ask, Host: "k.test", Port: 443, Method: "GET", Path: "/exec", Args: []string{"--", command}}
			go q.Ask(t.Context(), e, func() policy.Decision { return policy.Decision{Verdict: policy.Ask} })
			synctest.Wait()
		}
		open := q.Questions()
		if len(open) != 2 || open[0].Subject() != "GET k.test:443/exec with -- id" ||
			!strings.Contains(open[1].FullSubject(), "rm -r /") || strings.Contains(open[1].Subject()+open[1].FullSubject(), "\x1b") {
			t.Errorf("the questions are %+v", open)
		}
	})
}
