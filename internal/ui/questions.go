package ui

import (
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/session/approval"
	"github.com/postern/postern/internal/session/control"
)

type questionView struct {
	ID          text      `json:"id"`
	Run         text      `json:"run"`
	Time        time.Time `json:"time"`
	Expires     time.Time `json:"expires"`
	Subject     text      `json:"subject"`
	Path        text      `json:"path"` // set if Subject shows only the start of the path
	Plan        bool      `json:"plan"`
	Purpose     text      `json:"purpose"`
	Program     text      `json:"program"`
	Message     text      `json:"message"`
	Source      text      `json:"source"`
	Credentials []text    `json:"credentials"`
	Waiting     int       `json:"waiting"`
	Grant       lines     `json:"grant"`
}

func questionsOf(runs []control.Status) []approval.Question {
	var all []approval.Question
	for _, run := range runs {
		all = append(all, run.Questions...)
	}
	slices.SortStableFunc(all, func(a, b approval.Question) int { return a.Time.Compare(b.Time) })
	return all
}

func viewQuestion(q approval.Question) questionView {
	v := questionView{
		ID: text(q.ID), Run: text(q.Run), Time: q.Time, Expires: q.Expires, Subject: text(q.Subject()),
		Plan: q.Kind == approval.Plan, Purpose: text(q.Purpose), Program: text(q.Program), Message: text(q.Message),
		Source: text(q.Source), Credentials: texts(q.Credentials), Waiting: q.Waiting, Grant: lines(strings.TrimSpace(q.Grant)),
	}
	if q.Subject() != q.FullSubject() {
		v.Path = text(q.Path + q.Contents())
	}
	return v
}

type answerRequest struct {
	ID       string
	Decision audit.Decision
	Scope    audit.Scope
}

type answerView struct {
	Scope text `json:"scope"`
}

func (s *Server) answer(q answerRequest) (answerView, error) {
	if !slices.ContainsFunc(questionsOf(s.liveRuns()), func(waiting approval.Question) bool { return waiting.ID == q.ID }) {
		return answerView{}, errors.New("it no longer waits: it was answered elsewhere, or has timed out")
	}
	_, given, err := s.control.Answer(q.ID, approval.Answer{Decision: q.Decision, Scope: q.Scope}, "page")
	return answerView{text(given.Scope)}, err
}
