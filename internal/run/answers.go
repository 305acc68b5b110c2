package run

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/explain/draft"
	"github.com/postern/postern/internal/session/approval"
	"github.com/postern/postern/internal/session/replica"
	"github.com/postern/postern/internal/workspace/project"
	"github.com/postern/postern/policy"
)

// addRule makes an answer last, for the question's client if it has one. It is called with the questions locked.
func (s *session) addRule(rule draft.Rule, q approval.Question, a approval.Answer) error {
	if _, err := rule.Alone(); err != nil {
		return err
	}
	// A rule in the database is in the layer of the flags, however long it lasts.
	if err := s.project.CheckLimit(rule, a.Scope != audit.Always || s.shared.db != nil); err != nil {
		return err
	}
	if s.shared.db != nil {
		return s.addSharedRule(rule, q, a)
	}
	r := &s.reloading
	r.mu.Lock()
	defer r.mu.Unlock()
	before, answers := s.currentPolicy(), r.answers
	var err error
	switch {
	case a.Scope != audit.Always:
		r.answers = append(r.answers, rule.BlockFor(q.Client, fmt.Sprintf("%s #%d", rule.Label(), len(r.answers)+1)))
	case q.Client != "":
		err = s.project.AddBlock(rule.BlockFor(q.Client, rule.Label()+" #"+q.ID))
	default:
		err = s.project.AddRule(s.project.OwnPolicy(), rule)
	}
	if err != nil {
		return err
	}
	if problems := s.reloadLocked(); s.currentPolicy() == before && problems != nil {
		r.answers = answers
		return errors.New(strings.Join(problems, "\n"))
	}
	return nil
}

// addSharedRule puts a rule in force only once it is stored, and stores only one that the policy takes.
func (s *session) addSharedRule(rule draft.Rule, q approval.Question, a approval.Answer) error {
	lasting := replica.Lasting{ID: q.Run + "-" + q.ID, Client: q.Client, By: a.By, Time: time.Now().UTC().Truncate(time.Second)}
	if a.Scope == audit.ForRun {
		lasting.Expires = lasting.Time.Add(approval.SharedRun)
	}
	rule.Expires = lasting.Expires
	lasting.Rule = rule.BlockFor(q.Client, rule.Label()+" #"+lasting.ID)
	if _, err := s.withAnswers([]string{lasting.Rule}); err != nil {
		return err
	}
	if err := s.shared.ledger.Add(lasting); err != nil {
		return fmt.Errorf("an answer that lasts must reach every replica, so for now it can only be for once: %w", err)
	}
	s.takeSharedRules()
	return nil
}

// withAnswers returns what the policy would be with these rules as its answers.
func (s *session) withAnswers(rules []string) (*policy.Policy, error) {
	s.reloading.mu.Lock()
	defer s.reloading.mu.Unlock()
	running := s.currentPolicy()
	next, errs := s.project.Reload(project.Reload{
		Flags: s.Flags, Running: running, Answers: strings.Join(rules, ""), Exposed: s.reloading.exposed, Trusted: s.Trust,
	})
	if next == running {
		return nil, errors.Join(errs...)
	}
	return next, nil
}

func (s *session) sharedRules() (rules []string) {
	for _, a := range s.shared.ledger.Answers() {
		rules = append(rules, a.Rule)
	}
	return rules
}

// takeSharedRules puts the ledger's rules in force, and reports whether they have changed.
func (s *session) takeSharedRules() bool {
	r := &s.reloading
	r.mu.Lock()
	defer r.mu.Unlock()
	rules := s.sharedRules()
	if slices.Equal(rules, r.answers) {
		return false
	}
	r.answers = rules
	s.reloadLocked()
	return true
}
