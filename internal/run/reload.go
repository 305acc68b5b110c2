package run

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/workspace/project"
	"github.com/postern/postern/policy"
)

// reloading is what a session needs to take a new policy.
type reloading struct {
	exposed func(policy.Document) bool
	// follow has the parts of the run that are not the proxy take a new policy. It
	// returns what they can't do without a restart. It may be nil.
	follow func(*policy.Policy) []string
	// clients has a gateway take a new policy, and returns what is wrong with its clients. It may be nil.
	clients func(*policy.Policy) []error

	mu       sync.Mutex
	answers  []string // the rules that last for the run, as HCL
	problems []string // of the latest reload
	mistaken bool     // one of those is a mistake in a file
	unserved []error  // what clients last returned
	stopped  bool
}

// reload reads the policy again, and returns what it did not take.
func (s *session) reload() []string {
	s.reloading.mu.Lock()
	problems := s.reloadLocked()
	s.reloading.mu.Unlock()
	s.questions.Review()
	return problems
}

func (s *session) reloadLocked() []string {
	r := &s.reloading
	if r.stopped {
		return nil
	}
	running := s.currentPolicy()
	next, errs := s.project.Reload(project.Reload{
		Flags: s.Flags, Running: running, Answers: strings.Join(r.answers, ""), Exposed: r.exposed, Trusted: s.Trust,
	})
	var problems []string
	note := func(reason audit.Reason, message string) {
		if problems = append(problems, message); !slices.Contains(r.problems, message) {
			// A log that fails stops the traffic itself.
			_, _ = s.record(audit.Event{Kind: audit.Policy, Reason: reason, Message: message})
			s.notices.tell(message)
		}
	}
	if next.Digest() != running.Digest() {
		s.adopt(next)
	}
	r.mistaken = false
	for _, err := range errs {
		_, isMistake := errors.AsType[policy.Problems](err)
		r.mistaken = r.mistaken || isMistake
		note(audit.Kept, fmt.Sprintf("kept the last good policy: %v", err))
	}
	for _, err := range r.unserved {
		note(audit.Kept, err.Error())
	}
	postponed := s.currentPolicy().Postponed()
	if r.follow != nil {
		postponed = append(postponed, r.follow(s.currentPolicy())...)
	}
	for _, what := range postponed {
		note(audit.NeedsRestart, "this change needs a restart: "+what)
	}
	if len(errs) == 0 && next.Digest() != running.Digest() && !s.Quiet {
		s.notices.tell("the policy has changed" + modeChange(running, next))
	}
	r.problems = problems
	return problems
}

func (s *session) adopt(next *policy.Policy) {
	mode, _ := next.Mode()
	_, _ = s.record(audit.Event{Kind: audit.Policy, Reason: audit.Reloaded, Policy: next.Digest(), Mode: string(mode)})
	s.broker.Follow(next)
	s.current.Store(next)
	if r := &s.reloading; r.clients != nil {
		r.unserved = r.clients(next)
	} else {
		s.door.Recheck()
	}
}

func modeChange(before, after *policy.Policy) string {
	was, _ := before.Mode()
	if mode, _ := after.Mode(); mode != was {
		return "; the mode is now " + string(mode)
	}
	return ""
}
