package ui

import (
	"fmt"
	"time"

	"github.com/postern/postern/internal/logs/index"
	"github.com/postern/postern/internal/logs/view"
)

const maxRows = 100

type timelineRequest struct {
	Run, Topic, Text     string
	Before, After, Limit int
}

type timelineView struct {
	Rows []rowView `json:"rows"`
	Next int       `json:"next"` // the Before for the next page; 0 if there is none
	End  int       `json:"end"`  // the After that selects only newer events
}

type rowView struct {
	Line    int       `json:"line"`
	Time    time.Time `json:"time"`
	Kind    text      `json:"kind"`
	Word    text      `json:"word"`
	Target  text      `json:"target"`
	Detail  text      `json:"detail"`
	Program text      `json:"program"`
}

func (s *Server) timeline(q timelineRequest) (timelineView, error) {
	t, ok := map[string]index.Topic{
		"": 0, "allowed": index.Allowed, "blocked": index.Blocked, "monitored": index.Monitored,
		"approvals": index.Approvals, "credentials": index.Credentials, "failures": index.Failures, "runs": index.Runs,
		"network": index.Network, "programs": index.Programs, "files": index.Files,
	}[q.Topic]
	if !ok {
		return timelineView{}, fmt.Errorf("there is no topic %.32q", q.Topic)
	}
	log, err := s.logs.read(q.Run)
	if err != nil {
		return timelineView{}, err
	}
	page, err := log.Search(index.Query{Topic: t, Text: q.Text, Before: q.Before, After: q.After, Limit: min(max(q.Limit, 1), maxRows)})
	return timelineView{each(page.Entries, viewRow), page.Next, page.End}, err
}

// viewRow describes an event as postern log does, but puts the program in a column of its own.
func viewRow(e index.Entry) rowView {
	program := e.Program
	e.Program = ""
	r := view.Describe(&e.Event)
	return rowView{e.Line, e.Time, text(r.Kind), text(r.Word), text(r.Target), text(r.Detail), text(program)}
}
