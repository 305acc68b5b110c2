package ui

import (
	"path/filepath"
	"slices"
	"strings"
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

// liveRuns leaves out those of other workspaces.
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
			return runView{text(s.Run), s.Started, shortened(strings.Join(each(s.command, explain.ShellQuote), " "), 48), s.live}
		}),
		Questions: each(questionsOf(live), viewQuestion),
	}, err
}

func shortened(s string, limit int) text {
	if len(s) > limit {
		s = strings.ToValidUTF8(s[:limit], "") + "…"
	}
	return text(s)
}
