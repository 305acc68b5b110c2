package proxy

import (
	"context"
	"time"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/policy"
)

const (
	// hangUpCheck is how often a waiting client's socket is polled. Nothing reads from it
	// during the wait, so that is the only way to see that the client has gone.
	hangUpCheck = 100 * time.Millisecond
	// maxOrphaned is twice as much as Linux lets a dead client leave in its socket, unless tcp_wmem is raised.
	maxOrphaned = 8 << 20
	// orphanPause is how long to wait for the next of those bytes.
	orphanPause = 50 * time.Millisecond
)

// A waiter is a client whose connection or request is waiting for approval.
type waiter struct {
	ctx    context.Context
	client *client
	// halfCloses is set for protocols in which a client that has stopped sending may still want a reply.
	halfCloses bool
	// current returns the current policy's decision. It may be called from any goroutine, at any time.
	current func() policy.Decision
}

// ask puts the question e to the user, and returns the decision that follows. The policy
// may change during the wait, so ask calls decide afterwards, and may return another question.
// e.Args is shown in the question, and is not logged.
func (p *Proxy) ask(w waiter, e audit.Event, decide func() audit.Event) audit.Event {
	if p.config.Ask == nil {
		e.Args = nil
		return denied(e, audit.Unanswered, "it needs approval, and there is nobody to ask")
	}
	e.Client, e.Program = w.client.name, w.client.findProgram()
	p.config.Logger.Debug("waiting for approval", "host", e.Host, "port", e.Port, "rule", e.Rule)
	answer := p.awaitAnswer(w, e)
	if answer.Args = nil; answer.Blocked() {
		return answer
	}
	e = decide()
	e.Of, e.Question = answer.Of, answer.Question
	// An approval counts only for the credential that the question showed.
	if answer.Decision == audit.Allow && !e.Blocked() && e.Credential == answer.Credential {
		e.Decision, e.Reason, e.Message = answer.Decision, answer.Reason, answer.Message
	}
	return e
}

// awaitAnswer stops waiting when the client does, because a request that the client
// has given up on must not be sent later.
func (p *Proxy) awaitAnswer(w waiter, e audit.Event) audit.Event {
	ctx, cancel := context.WithCancel(w.ctx)
	defer cancel()
	defer context.AfterFunc(p.draining, cancel)()
	go func() {
		tick := time.Tick(hangUpCheck)
		for !w.gone() {
			select {
			case <-ctx.Done():
				return
			case <-tick:
			}
		}
		cancel()
	}()
	answer := p.config.Ask(ctx, e, w.current)
	if !answer.Blocked() && (w.gone() || w.goneBehindUpload()) {
		return denied(answer, audit.Unanswered, "the client left before the answer")
	}
	return answer
}

func (w waiter) gone() bool {
	return hungUp(w.client.raw()) || !w.halfCloses && doneSending(w.client.raw())
}

// goneBehindUpload detects a client that died with its socket full. Its FIN is queued
// behind the upload, so it arrives only once the upload has been read.
func (w waiter) goneBehindUpload() bool {
	more := func() bool { return readable(w.client.raw()) }
	return !w.halfCloses && more() && (w.client.ReadAhead(maxOrphaned, orphanPause, more) != nil || w.gone())
}

// snapshot returns a waiter's current function for r. It works on a copy, because r
// changes when it is decided again and the approval queue may keep the function.
func (r *request) snapshot() func() policy.Decision {
	subject, current := r.subject, r.proxy.config.Policy
	subject.Placeholders = nil
	return func() policy.Decision { return current().Explain(subject) }
}
