package run

import (
	"context"
	"fmt"
	"time"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/explain"
	"github.com/postern/postern/internal/network/dial"
	"github.com/postern/postern/internal/secret"
	"github.com/postern/postern/internal/session/approval"
	"github.com/postern/postern/internal/util/textfile"
)

const (
	// approverLead is how long an approver may answer before a person is disturbed.
	approverLead = time.Second
	// maxDesktopNotices is how many are on the screen at once.
	maxDesktopNotices = 3
)

func (s *session) newQueue() *approval.Queue {
	places := secret.Places{Environ: s.environ, Client: dial.OwnClient(s.policy, s.environ)}
	onScreen := make(chan struct{}, maxDesktopNotices)
	return &approval.Queue{
		Run: s.id, Workspace: s.project.Root, Replica: s.shared.replica, Policy: s.currentPolicy, Record: s.record, Add: s.addRule,
		Announce: func(ctx context.Context, q approval.Question) {
			defer s.guardQuestion(q)
			s.consult(ctx, places, q)
			if ctx.Err() == nil && !s.Quiet {
				s.notices.tell(fmt.Sprintf("%s%s\n  to answer, outside the sandbox: postern approve %s", waitingPrefix, q.Summary(), q.ID))
			}
			select {
			case <-ctx.Done():
			case onScreen <- struct{}{}:
				if ctx.Err() == nil && !s.currentPolicy().Approver().Silent {
					s.Logger.Debug("desktop notice", "error", approval.Notify(ctx, s.environ, q))
				}
				<-onScreen
			}
		},
	}
}

// guardQuestion, when it is deferred, ends a panic. The question stays open, for a person or the time-out.
func (s *session) guardQuestion(q approval.Question) {
	if v := recover(); v != nil {
		message := explain.DescribePanic(v)
		_, _ = s.record(audit.Event{Kind: audit.Approval, Question: q.ID, Client: q.Client, Reason: audit.Panic, Message: message})
		s.notices.tell(message)
	}
}

// consult puts a question to the approver, and waits for it a little.
func (s *session) consult(ctx context.Context, places secret.Places, q approval.Question) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		defer s.guardQuestion(q)
		answer, err := approval.Consult(ctx, s.currentPolicy().Approver(), places, q)
		if answer.Decision != "" {
			_, err = s.questions.Answer(q.ID, answer)
		}
		if err != nil && ctx.Err() == nil {
			message := fmt.Sprintf("the approver gave no answer to %s: %v", q.ID, err)
			_, _ = s.record(audit.Event{Kind: audit.Approval, Question: q.ID, Client: q.Client, Reason: audit.Unanswered, Message: message})
			s.notices.tell(textfile.Printable(message))
		}
	}()
	select {
	case <-done:
	case <-time.After(approverLead):
	}
}
