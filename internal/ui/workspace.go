package ui

import (
	"errors"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/explain"
	"github.com/postern/postern/internal/session/approval"
	"github.com/postern/postern/internal/session/control"
	"github.com/postern/postern/internal/util/fspath"
)

type workspaceView struct {
	Name      text           `json:"name"`
	Root      text           `json:"root"`
	Runs      []runView      `json:"runs"`
	Questions []questionView `json:"questions"`
}

type runView struct {
	ID      text      `json:"id"`
	Started time.Time `json:"started"`
	Command text      `json:"command"`
	Live    bool      `json:"live"`
}

// liveRuns returns the runs in progress in this workspace.
func (s *Server) liveRuns() []control.Status {
	return slices.DeleteFunc(s.control.Runs(), func(r control.Status) bool { return r.Workspace != s.project.Root })
}

func (s *Server) workspace(struct{}) (workspaceView, error) {
	live := s.liveRuns()
	sources, err := s.logs.list(live)
	return workspaceView{
		Name: text(filepath.Base(s.project.Root)),
		Root: text(fspath.Abbreviate(s.project.Root, s.project.Home)),
		Runs: each(sources, func(s source) runView {
			return runView{text(s.Run), s.Started, text(explain.Shorten(explain.CommandLine(s.command), 48)), s.live}
		}),
		Questions: each(control.Questions(live), viewQuestion),
	}, err
}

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
	if !slices.ContainsFunc(control.Questions(s.liveRuns()), func(waiting approval.Question) bool { return waiting.ID == q.ID }) {
		return answerView{}, errors.New("it no longer waits: it was answered elsewhere, or has timed out")
	}
	_, given, err := s.control.Answer(q.ID, approval.Answer{Decision: q.Decision, Scope: q.Scope}, "page")
	return answerView{text(given.Scope)}, err
}
