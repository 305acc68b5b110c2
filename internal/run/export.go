package run

import (
	"sync"
	"time"

	"github.com/postern/postern/internal/logs/export"
	"github.com/postern/postern/internal/network/dial"
	"github.com/postern/postern/internal/secret"
	"github.com/postern/postern/internal/workspace/project"
	"github.com/postern/postern/policy"
)

const (
	// A person waits for run to end, and the next run sends what is left.
	runExportGrace = time.Second
	// A gateway's disk may go with it.
	serveExportGrace = 10 * time.Second
)

// Exporters returns one for each export block, in their order.
func Exporters(p *project.Project, pol *policy.Policy, warn func(string)) ([]*export.Exporter, error) {
	writable, err := p.Writable(pol)
	if err != nil {
		return nil, err
	}
	env := sourceEnvironment(p, pol, writable)
	if err := checkSources(pol, writable, env); err != nil {
		return nil, err
	}
	return exporters(p, pol, env, warn), nil
}

func exporters(p *project.Project, pol *policy.Policy, env []string, warn func(string)) (all []*export.Exporter) {
	for _, e := range pol.Exports() {
		all = append(all, export.New(e, p.StateDir, secret.Places{Environ: env, Client: dial.OwnClient(pol, env)}, warn))
	}
	return all
}

// startExport follows the log, which has its first record.
func (s *session) startExport() (stop func(), err error) {
	var stops []func(time.Duration)
	for _, x := range exporters(s.project, s.policy, s.environ, s.notices.tell) {
		stop, err := x.Follow(s.logPath, s.id)
		if err != nil {
			return nil, err
		}
		stops = append(stops, stop)
	}
	grace := runExportGrace
	if s.box == nil {
		grace = serveExportGrace
	}
	return func() {
		var all sync.WaitGroup
		for _, stop := range stops {
			all.Go(func() { stop(grace) })
		}
		all.Wait()
	}, nil
}
