package run

import (
	"fmt"
	"os"
	"sync"
	"time"

	"golang.org/x/term"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/agent/settings"
	"github.com/postern/postern/internal/credential/capture"
	"github.com/postern/postern/internal/run/provision"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/sandbox"
)

// addLogins gives the agents the log-ins that the user's workspaces share. When the run ends, it says how to
// share a new log-in that is not shared.
func (r *runner) addLogins(plan *provision.Plan) error {
	result, advice := settings.RestoreLogins(r.home, settings.LoginSource{
		Args: r.args, Presets: r.settings.Presets, Credentials: r.Initial.Credentials(), Placeholders: r.Broker.Placeholders(), Read: r.readLogins,
	})
	plan.Add(provision.Plan{Env: result.Env, Notes: result.Notes})
	if advice.Text != "" && !r.Quiet {
		if printNow(advice.Text); term.IsTerminal(int(os.Stderr.Fd())) {
			time.Sleep(readingTime)
		}
	}

	var captured sync.Map // has the names of credentials as its keys
	r.Observe(func(e audit.Event, _ error) {
		if e.Reason == audit.Captured {
			captured.Store(e.Credential, true)
		}
	})
	r.onStart = append(r.onStart, func(*sandbox.Command) error {
		started := time.Now()
		r.Defer("new log-ins", func() {
			for _, c := range r.Initial.Credentials() {
				if _, ok := captured.Load(c.Name); ok && c.Capture != nil && c.Capture.Preset != "" {
					r.tellOfLogin(c, started)
				}
			}
		})
		return nil
	})
	return nil
}

func (r *runner) readLogins(block *policy.Capture) (*capture.Logins, error) {
	entries, err := capture.Open(r.Places.Environ, r.Project.Root, block)
	if err != nil {
		return nil, err
	}
	return entries.Read()
}

func (r *runner) tellOfLogin(c *policy.Credential, since time.Time) {
	logins, err := r.readLogins(c.Capture)
	format, known := settings.LoginFormatFor(c)
	if err != nil || !known {
		return
	}
	if l := logins.LatestOwn(); l != nil && l.Made.After(since) {
		r.Inform(fmt.Sprintf("the new log-in for %s serves only this workspace\n  to use it in all of them: postern login %s", c.Rule.ID(), format.Preset))
	}
}
