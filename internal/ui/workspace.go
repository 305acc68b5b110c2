package ui

import (
	"path/filepath"
	"slices"
	"time"

	"github.com/postern/postern/internal/explain"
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
		Questions: each(questionsOf(live), viewQuestion),
	}, err
}
