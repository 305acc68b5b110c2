package run

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/run/expose"
	"github.com/postern/postern/internal/session/control"
	"github.com/postern/postern/internal/util/peer"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/sandbox"
)

// newExposer checks --expose and --expose-to against the policy, and takes the host's ports.
func (r *runner) newExposer() error {
	ports, err := r.parsePorts(slices.DeleteFunc(slices.Clone(r.opts.Expose), func(text string) bool { return text == expose.Auto }))
	if err != nil {
		return err
	}
	for _, user := range r.opts.ExposeTo {
		if err := r.Initial.CheckRun(policy.RunOptions{ExposeTo: user}); err != nil {
			return err
		}
	}
	users, err := peer.ParseUsers(r.opts.ExposeTo)
	if err != nil {
		return fmt.Errorf("--expose-to: %w", err)
	}
	if r.exposer, err = expose.Listen(ports, users, control.In(r.Project.StateDir).MarkExposed); err != nil {
		return err
	}
	r.Defer("host ports", r.exposer.Close)
	for _, p := range r.exposer.Ports() {
		if slices.Contains(ports, p) {
			continue
		} else if err := r.checkPort(p); err != nil {
			return err
		}
		r.onStart = append(r.onStart, func(*sandbox.Command) error {
			printNow(exposedEvent(p, "", true).Message)
			return r.Require(exposedEvent(p, "", true))
		})
	}
	return nil
}

// parsePorts reads ports to publish, and checks them against the policy.
func (r *runner) parsePorts(texts []string) (all []expose.Port, err error) {
	for _, text := range texts {
		ports, err := expose.ParsePorts(text)
		for i := 0; i < len(ports) && err == nil; i++ {
			err = r.checkPort(ports[i])
		}
		if err != nil {
			return nil, err
		}
		all = append(all, ports...)
	}
	return all, nil
}

func (r *runner) checkPort(p expose.Port) error {
	pol := r.Current()
	if err := pol.CheckRun(policy.RunOptions{Expose: p.Host}); err != nil {
		return err
	}
	if p.Inside == dnsPort || slices.Contains(localPorts(pol), p.Inside) {
		return fmt.Errorf("port %d inside can't be exposed: postern has it, for DNS or for a localhost rule", p.Inside)
	}
	return nil
}

// exposes reports whether a port of the sandbox is published.
func (r *runner) exposes(inside uint16) bool {
	_, ok := r.exposedAt(inside)
	return ok
}

func (r *runner) exposedAt(inside uint16) (expose.Port, bool) {
	ports := r.exposer.Ports()
	if i := slices.IndexFunc(ports, func(p expose.Port) bool { return p.Inside == inside }); i >= 0 {
		return ports[i], true
	}
	return expose.Port{}, false
}

func exposedEvent(p expose.Port, by string, published bool) audit.Event {
	format := "localhost:%d leads to port %d inside"
	if !published {
		format = "localhost:%d no longer leads to port %d inside"
	}
	return audit.Event{Kind: audit.Policy, Reason: audit.Exposed, Port: p.Host, By: by, Message: fmt.Sprintf(format, p.Host, p.Inside)}
}

// publish opens ports during the run. None is served before it has been checked and logged.
func (r *runner) publish(ports []expose.Port, by string) ([]expose.Port, error) {
	return r.exposer.Add(ports, func(added []expose.Port) (err error) {
		for i := 0; i < len(added) && err == nil; i++ {
			err = r.checkPort(added[i]) // A host port that was left open is known only now.
		}
		for i := 0; i < len(added) && err == nil; i++ {
			err = r.Require(exposedEvent(added[i], by, true))
		}
		return err
	})
}

func (r *runner) withdraw(match func(expose.Port) bool, by string) []expose.Port {
	removed := r.exposer.Remove(match)
	for _, p := range removed {
		_, _ = r.Record(exposedEvent(p, by, false)) // A failure of the log has its own notice.
	}
	return removed
}

// serveExpose answers postern expose.
func (r *runner) serveExpose(inside *sandbox.Inside) {
	control.Expose.Handle(&r.Live, func(q control.ExposeRequest) (result []control.ExposedPort, err error) {
		var ports []expose.Port
		switch {
		case r.opts.Posture == Landlock:
			err = errors.New("the landlock posture has nothing to expose, as nothing inside can listen; use the full posture")
		case slices.Contains(q.Ports, expose.Auto):
			err = errors.New("give a port, as in auto:3000; only postern run --expose auto publishes every server")
		case q.Remove:
			ports, err = r.withdrawNamed(q.Ports, q.By)
		default:
			if ports, err = r.parsePorts(q.Ports); err == nil {
				ports, err = r.publish(ports, q.By)
			}
		}
		if err != nil {
			return nil, r.refuse(q.By, err)
		}
		listening := inside.Servers()
		for _, p := range ports {
			result = append(result, control.ExposedPort{Host: p.Host, Inside: p.Inside, Listening: slices.Contains(listening, p.Inside)})
		}
		return result, nil
	})
}

// withdrawNamed withdraws the ports that the user names. A single number may be either end's.
func (r *runner) withdrawNamed(texts []string, by string) ([]expose.Port, error) {
	named := map[expose.Port]bool{}
	for _, text := range texts {
		ports, err := expose.ParsePorts(text)
		if err != nil {
			return nil, err
		}
		for _, p := range ports {
			named[p] = true
		}
	}
	removed := r.withdraw(func(p expose.Port) bool {
		return named[p] || named[expose.Port{Inside: p.Inside}] || named[expose.Port{Host: p.Host, Inside: p.Host}] || named[expose.Port{Host: p.Inside, Inside: p.Inside}]
	}, by)
	if len(removed) == 0 {
		return nil, fmt.Errorf("run %s does not expose %.80s; postern ps lists its ports", r.ID, strings.Join(texts, " or "))
	}
	return removed, nil
}
