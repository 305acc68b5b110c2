package session

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/explain/draft"
	"github.com/postern/postern/internal/session/approval"
	"github.com/postern/postern/policy"
)

// addRule turns an answer to a question into a rule, which is for the question's client
// if it has one. An answer for always is written to the user's policy file. The
// approval queue is locked during the call.
func (s *Session) addRule(rule draft.Rule, q approval.Question, a approval.Answer) error {
	_, err := rule.Alone()
	if err == nil {
		err = s.Project.CheckLimit(rule, a.Scope != audit.Always)
	}
	if err != nil {
		return err
	}
	defer s.HoldReloads()()
	r := &s.reloads
	before, answers := s.Current(), r.answers
	switch {
	case a.Scope != audit.Always:
		r.answers = append(r.answers, rule.BlockFor(q.Client, fmt.Sprintf("%s #%d", rule.Label(), len(r.answers)+1)))
	case q.Client != "":
		err = s.Project.AddBlock(rule.BlockFor(q.Client, rule.Label()+" #"+q.ID))
	default:
		err = s.Project.AddRule(s.Project.OwnPolicy(), rule)
	}
	if err != nil {
		return err
	}
	if problems := s.reloadLocked("a question was answered"); s.Current() == before && problems != nil {
		r.answers = answers
		return errors.New(strings.Join(problems, "\n"))
	}
	return nil
}

// TryAnswers returns the policy that would result if these HCL rules were the session's
// answers, or an error if the policy does not accept them. It changes nothing.
func (s *Session) TryAnswers(rules []string) (*policy.Policy, error) {
	defer s.HoldReloads()()
	next, errs := s.readPolicy(rules)
	if next == s.Current() {
		return nil, errors.Join(errs...)
	}
	return next, nil
}

// InitAnswers makes the rules of earlier answers part of the initial policy. Call it before Prepare.
func (s *Session) InitAnswers(rules []string) error {
	next, err := s.TryAnswers(rules)
	if next != nil {
		s.Initial, s.reloads.answers = next, rules
		s.current.Store(next)
	}
	return err
}

// SetAnswers replaces the session's answers with what rules returns, and reports whether
// they changed. Reloads are held while rules runs, so an older list never replaces a newer one.
func (s *Session) SetAnswers(rules func() []string) bool {
	defer s.HoldReloads()()
	next := rules()
	if slices.Equal(next, s.reloads.answers) {
		return false
	}
	s.reloads.answers = next
	s.reloadLocked("the stored answers changed")
	return true
}
