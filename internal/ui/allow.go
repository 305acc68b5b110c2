package ui

import (
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/explain/draft"
	"github.com/postern/postern/internal/util/syntax"
	"github.com/postern/postern/policy"
)

// offerLife is how long the user has to accept an offer.
const offerLife = 24 * time.Hour

// An offer is a rule that the page has shown to the user. The page sends back only its ID, so exactly the
// rule that was shown gets added, whatever has been logged since.
type offer struct {
	rule  draft.Rule
	label string
	block audit.Event // the refusal that the rule would allow
}

type offerRequest struct {
	Run   string
	Block int
	For   string // how long the rule lasts; empty for no expiry
}

type offerView struct {
	ID       text   `json:"id"`
	Rule     lines  `json:"rule"`
	File     text   `json:"file"`
	Warnings []text `json:"warnings"`
}

func (s *Server) offer(q offerRequest) (offerView, error) {
	log, err := s.logs.read(q.Run)
	if err != nil {
		return offerView{}, err
	}
	g, found := log.Group(q.Block)
	if !found {
		return offerView{}, errors.New("newer blocks have taken this one's place")
	}
	now := s.policies.get(0).reloadedAt(log.Summary(0).Reloaded)
	if remedy, note := remedyFor(&g, now); remedy == allowedNow {
		return offerView{}, errors.New("it is allowed already, " + note)
	} else if remedy != allowable {
		return offerView{}, errors.New("an allow rule would not help; " + note)
	}
	rule, _ := draft.For(&g.Event)
	if q.For != "" {
		d, ok := syntax.ParseDuration(q.For)
		if !ok {
			return offerView{}, fmt.Errorf("%.32q is not a length of time", q.For)
		}
		rule.Expires = time.Now().Add(d).Truncate(time.Second)
	}
	alone, err := rule.Alone()
	if err != nil {
		return offerView{}, err
	}
	label := s.project.FreeLabel(s.project.OwnPolicy(), rule)
	id := rand.Text()
	s.offers.Put(id, offer{rule: rule, label: label, block: g.Event}, offerLife)
	return offerView{
		ID: text(id), Rule: lines(strings.TrimSpace(rule.Block(label))),
		File:     text(s.project.Show(s.project.OwnPolicy())),
		Warnings: each(alone.Check().Warnings, func(p policy.Problem) text { return text(p.Message) }),
	}, nil
}

type allowRequest struct{ Offer string }

type allowView struct {
	Reloaded int     `json:"reloaded"`
	Problems []lines `json:"problems"`
}

func (s *Server) allow(q allowRequest) (allowView, error) {
	shown, ok := s.offers.Get(q.Offer)
	rule := shown.rule
	if !ok || !rule.Expires.IsZero() && rule.Expires.Before(time.Now()) || s.project.FreeLabel(s.project.OwnPolicy(), rule) != shown.label {
		return allowView{}, errors.New("this rule is out of date; close this and press Allow again")
	}
	// AddRule would remove a rule that postern deny has added since the offer, and the page never showed
	// that.
	if d, ok := decide(s.policies.get(0).policy, &shown.block); ok && d.Verdict == policy.Deny && d.Reason == policy.ByRule {
		return allowView{}, fmt.Errorf("nothing was added, as %s at %s now forbids it", d.Rule.ID(), d.Rule.Position())
	}
	if err := s.project.AddRule(s.project.OwnPolicy(), rule); err != nil {
		return allowView{}, err
	}
	s.policies.get(0) // so that the next overview has the new rule
	v := allowView{Problems: []lines{}}
	for _, reload := range s.control.Reload(s.project.Root) {
		if reload.Done {
			v.Reloaded++
		}
		for _, problem := range reload.Problems {
			v.Problems = append(v.Problems, lines(fmt.Sprintf("run %s: %s", reload.Run, problem)))
		}
	}
	return v, nil
}
