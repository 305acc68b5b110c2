package session

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/explain"
	"github.com/postern/postern/internal/util/fspath"
	"github.com/postern/postern/internal/util/platform"
	"github.com/postern/postern/internal/workspace/project"
	"github.com/postern/postern/policy"
)

// reloads is the state that a session keeps from one reload of the policy to the next.
type reloads struct {
	mu       sync.Mutex // held during a reload, and guards the rest
	onChange []func(*policy.Policy) []error
	onReload []func(*policy.Policy) []string
	answers  []string // the HCL rules that approvals have added for this session
	problems []string // what the latest reload reported
	hasTypo  bool     // one of those problems is a mistake in a file
	rejected []error  // what onChange returned for the policy in force
	stopped  bool
}

// OnChange has apply called after each new policy is put in force. Its errors name the
// parts of the policy that it could not apply. Call OnChange before Start.
func (s *Session) OnChange(apply func(*policy.Policy) []error) {
	s.reloads.onChange = append(s.reloads.onChange, apply)
}

// OnReload has check called after every reload, even one that changes nothing, so that
// it can retry. It returns the changes that need a restart. Call OnReload before Start
// or under HoldReloads.
func (s *Session) OnReload(check func(*policy.Policy) (needRestart []string)) {
	s.reloads.onReload = append(s.reloads.onReload, check)
}

// HoldReloads keeps the policy in force from changing until release is called.
func (s *Session) HoldReloads() (release func()) {
	s.reloads.mu.Lock()
	return s.reloads.mu.Unlock
}

// reload reads the policy again, settles the open questions that it now decides, and
// returns its problems. The trigger says in the debug output why it was called.
func (s *Session) reload(trigger string) []string {
	release := s.HoldReloads()
	problems := s.reloadLocked(trigger)
	release()
	s.Questions.Review()
	return problems
}

func (s *Session) reloadLocked(trigger string) (problems []string) {
	r := &s.reloads
	if r.stopped {
		return nil
	}
	s.Logger.Debug("reloading the policy", "trigger", trigger)
	running := s.Current()
	next, errs := s.readPolicy(r.answers)
	changed := next.Digest() != running.Digest()
	if changed {
		s.adopt(next)
	} else if len(errs) == 0 {
		s.Logger.Debug("reload changed nothing")
	}
	// The user hears of each problem once, for as long as it lasts.
	report := func(reason audit.Reason, message string) {
		s.Logger.Debug("reload refused a change", "why", message)
		if problems = append(problems, message); !slices.Contains(r.problems, message) {
			s.Report(audit.Event{Kind: audit.Policy, Reason: reason, Message: message})
		}
	}
	_, r.hasTypo = errors.AsType[policy.Problems](errors.Join(errs...))
	for _, err := range errs {
		report(audit.Kept, fmt.Sprintf("kept the last good policy: %v", err))
	}
	for _, err := range r.rejected {
		report(audit.Kept, err.Error())
	}
	needRestart := s.Current().Settings().Postponed
	for _, check := range r.onReload {
		needRestart = append(needRestart, check(s.Current())...)
	}
	for _, what := range needRestart {
		report(audit.NeedsRestart, "this change needs a restart: "+what)
	}
	if changed && len(errs) == 0 && !s.Quiet {
		s.notices.tell(notice{text: "the policy has changed" + modeChange(running, next), staleAtExit: true})
	}
	r.problems = problems
	if changed && s.Sandbox != nil {
		for _, note := range s.Sandbox.Notes() {
			s.Inform(note)
			problems = append(problems, note)
		}
	}
	return problems
}

// readPolicy reads the policy's files and adds the answers' rules. A file that is bad or
// untrusted keeps the contents that it has in the current policy.
func (s *Session) readPolicy(answers []string) (*policy.Policy, []error) {
	return s.Project.Reload(project.Reload{
		Flags: s.Flags, Running: s.Current(), Answers: strings.Join(answers, ""), Exposed: s.Exposed, Trusted: s.Trust,
		Admit: s.admit(),
	})
}

// adopt puts a policy in force.
func (s *Session) adopt(next *policy.Policy) {
	mode, _ := next.Mode()
	s.Logger.Debug("reload accepted", "digest", next.Digest(), "mode", mode)
	_, _ = s.Record(audit.Event{Kind: audit.Policy, Reason: audit.Reloaded, Policy: next.Digest(), Mode: string(mode), Message: ruleChanges(s.Current(), next)})
	if s.Sandbox != nil {
		s.noteSecrets(next)
		s.Broker.Extend(next, s.Project.SafeEnvironment(s.Sandbox.Writable()))
	}
	s.Broker.SetPolicy(next)
	s.current.Store(next)
	s.reloads.rejected = nil
	for _, apply := range s.reloads.onChange {
		s.reloads.rejected = append(s.reloads.rejected, apply(next)...)
	}
}

// ruleChanges names the rules that a reload has added and removed.
func ruleChanges(before, after *policy.Policy) string {
	var parts []string
	onlyIn := func(verb string, one, other *policy.Policy) {
		known, ids := map[string]bool{}, []string{}
		for _, r := range other.Rules() {
			known[r.ID()] = true
		}
		for _, r := range one.Rules() {
			if !known[r.ID()] {
				ids = append(ids, r.ID())
			}
		}
		if len(ids) > 0 {
			parts = append(parts, verb+" "+explain.Shorten(strings.Join(ids, ", "), 500))
		}
	}
	onlyIn("added", after, before)
	onlyIn("removed", before, after)
	return strings.Join(parts, "; ")
}

func modeChange(before, after *policy.Policy) string {
	was, _ := before.Mode()
	if mode, _ := after.Mode(); mode != was {
		return "; the mode is now " + string(mode)
	}
	return ""
}

const (
	// filePoll is how often the policy's files are checked. Unlike inotify, polling works
	// through links, for files that don't exist yet, and in any number of sessions.
	filePoll = 200 * time.Millisecond
	// typoRetry is how often a policy with a mistake is read again. The fix may be in a
	// file that is not watched, such as a list that was missing.
	typoRetry = 3 * time.Second
)

func stampAll(paths []string) map[string]platform.Stamp {
	stamps := map[string]platform.Stamp{}
	for _, path := range paths {
		stamps[path], _ = platform.StampOf(path) // A missing file has the zero stamp.
	}
	return stamps
}

// stampLists stamps the files that the policy refers to, which are known only after it is
// read. A file that may have changed since the reading began gets no stamp, so it is read again.
func (s *Session) stampLists(began time.Time) {
	const coarsestClock = 2 * time.Second // among file systems
	for _, doc := range s.Initial.Documents() {
		for path, stamp := range stampAll(doc.Lists) {
			if began.Sub(time.Unix(0, stamp.Changed)) > coarsestClock {
				s.stamps[path] = stamp
			}
		}
	}
}

// watchFiles reloads the policy when a file has changed and then stayed the same for one
// poll. The wait is for editors that empty a file before they write it.
func (s *Session) watchFiles(ctx context.Context) {
	tick := time.Tick(filePoll)
	loaded, seen, loadedAt := s.stamps, s.stamps, time.Now()
	for {
		select {
		case <-ctx.Done():
			return
		case <-tick:
		}
		now := stampAll(s.Project.Watched(s.Flags, s.Current()))
		trigger, stillChanging := "", false
		for path, stamp := range now {
			if stamp != seen[path] {
				// The sandbox could delay reloads for ever by touching a file that it can write to.
				stillChanging = stillChanging || !fspath.InReach(path, s.Writable)
			} else if stamp != loaded[path] {
				trigger = path + " changed"
			}
		}
		if trigger == "" && time.Since(loadedAt) > typoRetry && s.hasTypo() {
			trigger = "the last reload found a mistake"
		}
		if trigger != "" && !stillChanging {
			s.reload(trigger)
			loaded, loadedAt = now, time.Now()
		}
		seen = now
	}
}

func (s *Session) hasTypo() bool {
	defer s.HoldReloads()()
	return s.reloads.hasTypo
}
