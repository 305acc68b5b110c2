package run

import (
	"fmt"
	"io"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/agent/hook"
	"github.com/postern/postern/internal/agent/toolgate"
	"github.com/postern/postern/internal/session/sandboxapi"
	"github.com/postern/postern/internal/workspace/protect"
)

func (s *session) newDesk() sandboxapi.Desk {
	return sandboxapi.Desk{
		Request: s.questions.Request,
		Judge:   s.judge,
		Remove:  s.askGuard((*protect.Guard).Remove),
		Uncover: s.askGuard((*protect.Guard).Uncover),
		Why: func(w io.Writer) {
			s.notices.explain(w)
			for _, q := range s.questions.Questions() {
				fmt.Fprintf(w, "%s%s\n  to answer, outside the sandbox: postern approve %s\n", waitingPrefix, q.Summary(), q.ID)
			}
		},
	}
}

// judge answers an agent's hook from the live policy, and logs all but what is simply allowed.
func (s *session) judge(call hook.Call) (sandboxapi.Ruling, error) {
	pol := s.currentPolicy()
	if s.box == nil {
		call.Read, call.Write = nil, nil // a client of serve has files of its own
	}
	answer, e := toolgate.Gate{Policy: pol, Project: s.project, Sandboxed: true, Held: s.Posture == Full, Review: s.Review.On}.Judge(call)
	ruling := sandboxapi.Ruling{Answer: answer}
	for _, doc := range pol.Documents() {
		ruling.Loaded = ruling.Loaded || doc.Path == call.Policy
	}
	// A fetch that goes ahead is logged by the proxy.
	if e.Decision == audit.Allow || e.Kind == audit.HTTP && !e.Blocked() {
		return ruling, nil
	}
	if _, err := s.record(e); err != nil {
		return sandboxapi.Ruling{}, fmt.Errorf("can't write the log: %w", err)
	}
	return ruling, nil
}
