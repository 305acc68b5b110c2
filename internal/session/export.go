package session

import (
	"sync"
	"time"

	"github.com/postern/postern/internal/logs/export"
	"github.com/postern/postern/internal/workspace/project"
	"github.com/postern/postern/policy"
)

// Exporters returns an exporter for each of the policy's export blocks, in order. It is
// for use outside a session, and refuses a token source that a sandbox could change.
func Exporters(p *project.Project, pol *policy.Policy, warn func(string)) (all []*export.Exporter, err error) {
	places, err := projectPlaces(p, pol)
	if err != nil {
		return nil, err
	}
	for _, block := range pol.Exports() {
		all = append(all, export.New(block, p.StateDir, places, warn))
	}
	return all, nil
}

// startExport has the policy's exporters follow the log, which must have its first record.
func (s *Session) startExport(grace time.Duration) (stop func(), err error) {
	var stops []func(time.Duration)
	for _, block := range s.Initial.Exports() {
		stop, err := export.New(block, s.Project.StateDir, s.Places, s.Tell).Follow(s.logPath, s.ID)
		if err != nil {
			return nil, err
		}
		stops = append(stops, stop)
	}
	return func() {
		var all sync.WaitGroup
		for _, stop := range stops {
			all.Go(func() { stop(grace) })
		}
		all.Wait()
	}, nil
}
