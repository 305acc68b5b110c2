package approval

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/policy"
)

func TestOneClientNeitherCrowdsOutAnotherNorUsesItsApproval(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := &Queue{
			Policy: func() *policy.Policy { return new(policy.Policy) },
			Record: func(audit.Event) (uint64, error) { return 1, nil }, Announce: func(context.Context, Question) {},
		}
		defer q.Close()
		gone, leave := context.WithCancel(t.Context())
		leave()
		ask := func(client string, n int) audit.Reason {
			e := audit.Event{Kind: audit.Connect, Decision: audit.Ask, Client: client, Host: fmt.Sprintf("h%d.example.com", n), Port: 443}
			return q.Ask(gone, e, func() policy.Decision { return policy.Decision{Verdict: policy.Ask} }).Reason
		}
		for n := range maxQuestions {
			ask("a", n)
		}
		if a, b := ask("a", maxQuestions), ask("b", maxQuestions); a != audit.QueueFull || b != audit.Unanswered {
			t.Errorf("with a's queue full, a got %q and b %q", a, b)
		}
		if _, err := q.Answer(q.Questions()[0].ID, Answer{Decision: audit.Allow}); err != nil {
			t.Fatal(err)
		}
		if b, a := ask("b", 0), ask("a", 0); b != audit.Unanswered || a != audit.Approved {
			t.Errorf("after an approval for a, b got %q and a %q", b, a)
		}
	})
}
