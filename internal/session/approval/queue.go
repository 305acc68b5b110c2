package approval

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/explain"
	"github.com/postern/postern/internal/explain/draft"
	"github.com/postern/postern/policy"
)

const (
	// These two maximums apply to each client, so that no client can crowd out the others.
	maxQuestions = 32
	maxWaiting   = 512
	// maxPath is the longest path that can be approved, since the user must see all of it.
	maxPath = 2000
	// spareLife is how long an approval is kept for a retry, if its client had already given up.
	spareLife = time.Minute
)

// A Queue holds one run's questions. Set its fields before use.
type Queue struct {
	Run, Workspace string
	Replica        string // Replica is as in Question.
	Policy         func() *policy.Policy
	Record         func(audit.Event) (uint64, error)
	// Add adds a rule to the policy of the question's client, for the run or permanently as the answer says.
	Add func(draft.Rule, Question, Answer) error
	// Announce is called, in a goroutine, for each new question. ctx ends when the question does.
	Announce func(ctx context.Context, q Question)

	mu     sync.Mutex
	open   []*pending
	spare  []*pending
	closed bool
}

// A pending question is shared by all identical requests.
type pending struct {
	Question
	key         string
	grant       *draft.Rule
	stillNeeded func() bool // stillNeeded reports whether the current policy still requires the question.

	ended   <-chan struct{}
	release func()
	outcome outcome // outcome is set before ended is closed.
}

// An outcome is how a question ended. A decision of Ask means that it was withdrawn.
type outcome struct {
	decision audit.Decision
	reason   audit.Reason
	message  string
}

func (o outcome) of(e audit.Event) audit.Event {
	e.Decision, e.Reason, e.Message = o.decision, o.reason, o.message
	return e
}

// Ask logs e, waits for an answer, and returns e with the outcome. If the policy changes so that decide no
// longer returns Ask, the event is returned with the decision Ask, and the caller must decide again.
func (q *Queue) Ask(ctx context.Context, e audit.Event, decide func() policy.Decision) audit.Event {
	args := e.Args // They may hold a secret, so they are shown but not logged.
	if e.Args = nil; len(e.Method)+len(e.Path) > maxPath {
		return outcome{audit.Deny, audit.InvalidInput, "it needs approval, and its path is too long to show"}.of(e)
	} else if len(explain.CommandLine(args)) > maxPath {
		return outcome{audit.Deny, audit.InvalidInput, "it needs approval, and its command or selector is too long to show"}.of(e)
	}
	p := &pending{Question: Question{
		Kind: e.Kind, Client: e.Client, Host: e.Host, Port: e.Port, Method: e.Method, Path: e.Path, WebSocket: e.WebSocket, Refs: e.Refs, Operations: e.Operations,
		Args: args, Program: e.Program, Message: e.Message, Rule: e.Rule, Source: e.Source,
	}}
	if e.Credential != "" {
		p.Credentials = []string{e.Credential}
	}
	var asks []string
	for _, r := range decide().Asks {
		asks = append(asks, r.ID())
	}
	if r, ok := draft.For(&e); ok {
		r.Approves = slices.Compact(asks)
		p.grant = &r
	}
	p.key = fmt.Sprintf("%q %q %d %q %q %q %q %q %q %q %t", e.Client, e.Host, e.Port, e.Method, e.Path, e.Credential, asks, e.Refs, e.Operations, args, e.WebSocket)
	p.stillNeeded = func() bool { return decide().Verdict == policy.Ask }
	return q.wait(ctx, p, e)
}

func (q *Queue) wait(ctx context.Context, p *pending, e audit.Event) audit.Event {
	p, e = q.join(p, e)
	if p == nil {
		return e
	}
	select {
	case <-p.ended:
	case <-ctx.Done():
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	p.Waiting--
	if p.outcome.decision == "" {
		return outcome{audit.Deny, audit.Unanswered, "the client left before the answer"}.of(e)
	}
	return p.outcome.of(e)
}

// join returns the question to wait for, which may be an identical one that is already open. If there is
// nothing to wait for, it returns nil and the outcome.
func (q *Queue) join(p *pending, e audit.Event) (*pending, audit.Event) {
	q.mu.Lock()
	defer q.mu.Unlock()
	equal := func(other *pending) bool { return other.key == p.key }
	q.spare = slices.DeleteFunc(q.spare, func(s *pending) bool { return time.Until(s.Expires) < 0 })
	if i := slices.IndexFunc(q.spare, equal); i >= 0 {
		e = q.spare[i].outcome.of(e)
		e.Question = q.spare[i].ID
		q.spare = slices.Delete(q.spare, i, i+1)
		return nil, e
	}
	i := slices.IndexFunc(q.open, equal)
	open, waiting := q.load(p.Client)
	switch {
	case q.closed:
		return nil, outcome{audit.Deny, audit.Unanswered, "the run ended before the answer"}.of(e)
	case !p.stillNeeded():
		return nil, e
	case waiting >= maxWaiting || i < 0 && open >= maxQuestions:
		return nil, outcome{audit.Deny, audit.QueueFull, "it needs approval, and too many are waiting for that"}.of(e)
	case i >= 0:
		p = q.open[i]
	default:
		p.ID = strings.ToLower(rand.Text()[:6])
	}
	e.Question = p.ID
	var err error
	if e.Of, err = q.Record(e); err != nil {
		return nil, outcome{audit.Deny, audit.Unanswered, "it needs approval, and postern can't write its log"}.of(e)
	}
	if p.Waiting++; i < 0 {
		q.put(p)
	}
	return p, e
}

// load counts a client's open questions, and its requests that wait for them.
func (q *Queue) load(client string) (open, waiting int) {
	for _, p := range q.open {
		if p.Client == client {
			open, waiting = open+1, waiting+p.Waiting
		}
	}
	return open, waiting
}

// put opens a new question.
func (q *Queue) put(p *pending) {
	timeout := q.Policy().Settings().Approver.Timeout
	p.Run, p.Workspace, p.Replica, p.Time = q.Run, q.Workspace, q.Replica, time.Now().UTC().Truncate(time.Millisecond)
	if p.Expires = p.Time.Add(timeout); p.grant != nil {
		p.Grant = p.grant.BlockFor(p.Client, p.grant.Label())
	}
	ctx, cancel := context.WithCancel(context.Background())
	timer := time.AfterFunc(timeout, func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		if p.outcome.decision == "" {
			q.end(p, Answer{Decision: audit.Deny, By: "timeout"}, outcome{audit.Deny, audit.Unanswered, fmt.Sprintf("nobody approved it within %v", timeout)})
		}
	})
	p.ended, p.release = ctx.Done(), func() { timer.Stop(); cancel() }
	q.open = append(q.open, p)
	go q.Announce(ctx, p.Question)
}

// end records the answer and then lets the waiting clients go.
func (q *Queue) end(p *pending, a Answer, o outcome) {
	if _, err := q.Record(audit.Event{
		Kind: audit.Approval, Decision: a.Decision, Scope: a.Scope, By: a.By, Question: p.ID, Reason: o.reason, Client: p.Client,
		Host: p.Host, Port: p.Port, Method: p.Method, Path: p.Path, WebSocket: p.WebSocket, Refs: p.Refs, Operations: p.Operations, Hosts: p.Hosts, Message: p.Purpose,
		Rule: p.Rule, Source: p.Source, Credential: strings.Join(p.Credentials, ","),
	}); err != nil {
		o = outcome{audit.Deny, audit.Unanswered, "postern can't write its log, and takes no answer unrecorded"}
	}
	q.drop(p, o)
}

func (q *Queue) drop(p *pending, o outcome) {
	q.open = slices.DeleteFunc(q.open, func(other *pending) bool { return other == p })
	p.outcome = o
	p.release()
}

// Questions returns the open questions, the oldest first.
func (q *Queue) Questions() []Question {
	q.mu.Lock()
	defer q.mu.Unlock()
	var all []Question
	for _, p := range q.open {
		all = append(all, p.Question)
	}
	return all
}

// Review withdraws the questions that the policy no longer needs. Call it after a reload.
func (q *Queue) Review() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.review()
}

func (q *Queue) review() {
	for _, p := range slices.Clone(q.open) {
		if !p.stillNeeded() {
			q.drop(p, outcome{decision: audit.Ask})
		}
	}
}

// Close refuses all open questions and any later ones.
func (q *Queue) Close() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.closed = true
	for _, p := range slices.Clone(q.open) {
		q.drop(p, outcome{audit.Deny, audit.Unanswered, "the run ended before the answer"})
	}
}
