package approval

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/explain/draft"
)

// Answer answers the question with that id, and returns the answer with its default scope filled in. After an
// error the question stays open.
func (q *Queue) Answer(id string, a Answer) (Answer, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	i := slices.IndexFunc(q.open, func(p *pending) bool { return p.ID == id })
	if i < 0 {
		return a, fmt.Errorf("question %.32q has been answered, or has timed out", id)
	}
	p := q.open[i]
	if p.Kind == Plan && a.Decision == audit.Allow {
		if a.Scope = cmp.Or(a.Scope, audit.ForRun); a.Scope == audit.Once {
			return a, errors.New("a plan can't be approved once, only for the run or always")
		}
	}
	a.Scope = cmp.Or(a.Scope, audit.Once)
	var o outcome
	switch a.Decision {
	case audit.Allow:
		o = outcome{audit.Allow, audit.Approved, "it was approved"}
	case audit.Deny:
		o = outcome{audit.Deny, audit.Rejected, "it needs approval, and was rejected"}
	default:
		return a, fmt.Errorf("the decision is allow or deny, not %.32q", a.Decision)
	}
	switch a.Scope {
	case audit.Once:
	case audit.ForRun, audit.Always:
		r, err := p.rule(a.Decision)
		if err == nil {
			err = q.Add(r, p.Question, a)
		}
		if err != nil {
			return a, err
		}
	default:
		return a, fmt.Errorf("the scope is once, run or always, not %.32q", a.Scope)
	}
	q.end(p, a, o)
	if a.Scope == audit.Once && p.outcome.decision == audit.Allow && p.Waiting == 0 {
		p.Expires = time.Now().Add(spareLife)
		q.spare = append(q.spare, p)
	}
	q.review()
	return a, nil
}

// rule returns the rule that makes an answer last beyond this one request.
func (p *pending) rule(d audit.Decision) (draft.Rule, error) {
	switch {
	case p.grant == nil:
		return draft.Rule{}, errors.New("no rule can match just this request, so it can be answered only once")
	case d == audit.Allow:
		return *p.grant, nil
	case p.Kind == Plan:
		// Otherwise the sandbox could get a host denied that it knows the user needs.
		return draft.Rule{}, errors.New("a plan can be rejected only once; to forbid a host: postern deny HOST")
	}
	r := *p.grant
	r.Deny, r.Approves, r.Credentials = true, nil, nil
	return r, nil
}
