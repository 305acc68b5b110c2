package ui

import (
	"time"

	"github.com/postern/postern/internal/logs/summary"
)

const shownGroups = 100

type runRequest struct{ Run string }

type overviewView struct {
	Events   int     `json:"events"`
	Damaged  int     `json:"damaged"`
	Progress float64 `json:"progress"`

	Mode    text      `json:"mode"`
	Started time.Time `json:"started,omitzero"`
	Last    time.Time `json:"last,omitzero"`
	Exit    *int      `json:"exit"`

	Total       summary.Counts   `json:"total"`
	Sent        int64            `json:"sent"`
	Received    int64            `json:"received"`
	Traffic     summary.Chart    `json:"traffic"`
	Blocks      []blockView      `json:"blocks"`
	MoreBlocks  bool             `json:"moreBlocks"`
	Credentials []credentialView `json:"credentials"`
}

type credentialView struct {
	Name     text      `json:"name"`
	Uses     int       `json:"uses"`
	Failures int       `json:"failures"`
	Tokens   int       `json:"tokens"`
	TooBroad bool      `json:"tooBroad"`
	Hosts    []text    `json:"hosts"`
	Last     time.Time `json:"last"`
}

func (s *Server) overview(q runRequest) (overviewView, error) {
	log, err := s.logs.read(q.Run)
	if err != nil {
		return overviewView{}, err
	}
	sum := log.Summary(shownGroups)
	now := s.policies.current().reloadedAt(sum.Reloaded)
	return overviewView{
		Events: sum.Events, Damaged: sum.Damaged, Progress: sum.Progress,
		Mode: text(sum.Mode), Started: sum.Started, Last: sum.Last, Exit: sum.Exit,
		Total: sum.Counts, Sent: sum.Sent, Received: sum.Received, Traffic: sum.Chart,
		Blocks: each(sum.Groups, func(g summary.Group) blockView { return viewBlock(&g, now) }), MoreBlocks: sum.MoreGroups,
		Credentials: each(sum.Credentials, func(c summary.Credential) credentialView {
			return credentialView{text(c.Name), c.Uses, c.Failures, c.Tokens, c.TooBroad, texts(c.Hosts), c.Last}
		}),
	}, sum.Err
}
