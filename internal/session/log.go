package session

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/logs/export"
	"github.com/postern/postern/internal/logs/logdir"
	"github.com/postern/postern/internal/logs/throttle"
	"github.com/postern/postern/policy"
)

// OpenLog opens the audit log, writes first as its first record, and starts the
// policy's exporters. At the end they get exportGrace to send what is left.
func (s *Session) OpenLog(first audit.Event, exportGrace time.Duration) error {
	if err := s.Initial.CheckRun(policy.RunOptions{Posture: first.Posture}); err != nil {
		return err
	}
	if s.logPath = s.Log; s.Log == "" {
		if err := os.MkdirAll(s.Project.LogDir(), 0o700); err != nil {
			return logError(err)
		}
		s.logPath = logdir.NewPath(s.Project.LogDir(), s.ID)
	}
	mode, _ := s.Initial.Mode()
	first.Kind, first.Phase, first.Mode = audit.Run, audit.Start, string(mode)
	first.Workspace, first.Policy = s.Project.Root, s.Initial.Digest()
	network, _ := s.Initial.Grants()
	if first.Grants = append(network, first.Grants...); len(first.Grants) > 0 {
		// No grant contains a NUL, so one search for secrets covers them all.
		first.Grants = strings.Split(s.Mask(strings.Join(first.Grants, "\x00")), "\x00")
	}
	file, err := audit.Open(s.logPath, s.ID)
	if err == nil {
		_, err = file.Write(first)
	}
	if err != nil {
		return logError(err)
	}
	s.Logger.Debug("audit log opened", "path", s.logPath, "run", s.ID, "posture", first.Posture, "mode", mode)
	s.log, s.notices = throttle.New(file.Write), newNotices(os.Stderr, s.Quiet)
	stopExport, err := s.startExport(exportGrace)
	if err != nil {
		return err
	}
	go logdir.Prune(s.Project.LogDir(), s.Initial.Settings().Retention)
	s.DeferErr("audit log", func() error {
		// A log that is missing a refusal gets no last record, so that it does not verify.
		err := s.log.Close()
		if err == nil {
			_, err = file.Write(audit.Event{Kind: audit.Run, Phase: audit.End, Exit: new(s.status)})
		}
		stopExport()
		s.notices.close()
		if err = errors.Join(err, file.Close()); err != nil {
			return fmt.Errorf("the command ended with status %d, but the log is not whole: %w", s.status, err)
		}
		return nil
	})
	return nil
}

func logError(err error) error { return fmt.Errorf("can't write the log: %w", err) }

// Observe has f called with every recorded event and the error from logging it.
// Call Observe before anything is served.
func (s *Session) Observe(f func(audit.Event, error)) { s.observers = append(s.observers, f) }

// Record redacts an event, writes it to the log, tells the user if it is a block, and
// returns its sequence number. If Record fails, do not do what the event describes.
func (s *Session) Record(e audit.Event) (uint64, error) {
	s.redactEvent(&e)
	seq, err := s.log.Write(s.loggedEvent(e))
	if s.events.Add(1); e.Kind == audit.HTTP {
		s.requests.Add(1)
	}
	// The proxy has its own debug lines for these three kinds.
	if s.Logger.IsDebug() && e.Kind != audit.Connect && e.Kind != audit.HTTP && e.Kind != audit.Result {
		s.Logger.Debug("event recorded", "seq", seq, "kind", e.Kind, "reason", e.Reason, "decision", e.Decision, "host", e.Host)
	}
	for _, observe := range s.observers {
		observe(e, err)
	}
	s.notices.observe(&e, seq, err)
	return seq, err
}

// Require records an event that must be in the log before the caller goes on, and
// returns an error that is fit to show to the user.
func (s *Session) Require(e audit.Event) error {
	if _, err := s.Record(e); err != nil {
		return logError(err)
	}
	return nil
}

// Report records something that has already happened, and shows its message to the
// user. It ignores a failure of the log, which stops all traffic and has its own notice.
func (s *Session) Report(e audit.Event) {
	_, _ = s.Record(e)
	s.Tell(e.Message)
}

// Tell shows a line on stderr, even with --quiet. It never blocks, and holds the line
// back while a full-screen program has the terminal.
func (s *Session) Tell(line string) { s.notices.tell(notice{text: line}) }

// Inform is like Tell, but says nothing with --quiet. It is for all but what stops the run, needs an answer, or
// warns of lost data or a weaker boundary.
func (s *Session) Inform(line string) {
	if !s.Quiet {
		s.Tell(line)
	}
}

// Hint is like Tell, for advice that is of no use once the run has ended. If it is held back until then, it is dropped.
func (s *Session) Hint(line string) { s.notices.tell(notice{text: line, staleAtExit: true}) }

// Warnings returns what the user must see at start-up even with --quiet: signed
// bundles that have expired, and a monitor mode that may have been left on.
func (s *Session) Warnings() (lines []string) {
	for _, sub := range s.Initial.Settings().Subscriptions {
		if warning := sub.Warning(); warning != "" {
			lines = append(lines, warning)
		}
	}
	if mode, at := s.Initial.Mode(); mode == policy.MonitorMode {
		lines = append(lines, fmt.Sprintf("monitor mode (%s): what no rule matches is logged, and goes out", at))
	}
	return lines
}

// startExport has the policy's exporters follow the log, which must have its first record.
func (s *Session) startExport(grace time.Duration) (stop func(), err error) {
	var stops []func(time.Duration)
	for _, block := range s.Initial.Settings().Exports {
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
