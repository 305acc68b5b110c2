package session

import (
	"context"
	"fmt"
	"time"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/explain"
	"github.com/postern/postern/internal/session/approval"
	"github.com/postern/postern/internal/util/textfile"
)

const (
	// approverLead is how long the policy's approver has to answer before a person is disturbed.
	approverLead = time.Second
	// maxDesktopNotices is how many desktop notifications are on the screen at once.
	maxDesktopNotices = 3
)

// newQueue returns the approval queue. It announces each new question to the policy's
// approver, then on the terminal, and then on the desktop.
func (s *Session) newQueue() *approval.Queue {
	onScreen := make(chan struct{}, maxDesktopNotices)
	return &approval.Queue{
		Run: s.ID, Workspace: s.Project.Root, Policy: s.Current, Record: s.Record, Add: s.addRule,
		Announce: func(ctx context.Context, q approval.Question) {
			defer s.recoverQuestion(q)
			s.askApprover(ctx, q)
			if ctx.Err() == nil && !s.Quiet {
				s.notices.tell(notice{text: waitingNotice(q), staleAtExit: true})
			}
			select {
			case <-ctx.Done():
			case onScreen <- struct{}{}:
				if ctx.Err() == nil && !s.Current().Settings().Approver.Silent {
					s.Logger.Debug("desktop notice", "error", approval.Notify(ctx, s.Places.Environ, q))
				}
				<-onScreen
			}
		},
	}
}

func waitingNotice(q approval.Question) string {
	return fmt.Sprintf("waiting for approval: %s\n  to answer, outside the sandbox: postern approve %s", q.Summary(), q.ID)
}

// recoverQuestion is deferred, and reports a panic. The question stays open until a person answers or it times out.
func (s *Session) recoverQuestion(q approval.Question) {
	if v := recover(); v != nil {
		s.Report(audit.Event{Kind: audit.Approval, Question: q.ID, Client: q.Client, Reason: audit.Panic, Message: explain.DescribePanic(v)})
	}
}

// askApprover sends a question to the policy's approver. It returns after approverLead at
// the latest, and a slower answer still counts.
func (s *Session) askApprover(ctx context.Context, q approval.Question) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		defer s.recoverQuestion(q)
		answer, err := approval.Consult(ctx, s.Current().Settings().Approver, s.Places, q)
		if answer.Decision != "" {
			_, err = s.Questions.Answer(q.ID, answer)
		}
		if err != nil && ctx.Err() == nil {
			message := fmt.Sprintf("the approver gave no answer to %s: %v", q.ID, err)
			_, _ = s.Record(audit.Event{Kind: audit.Approval, Question: q.ID, Client: q.Client, Reason: audit.Unanswered, Message: message})
			s.Tell(textfile.Printable(message))
		}
	}()
	select {
	case <-done:
	case <-time.After(approverLead):
	}
}
