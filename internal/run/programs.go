package run

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/sandbox"
)

func (s *session) watchPrograms(_ *sandbox.Layout) (duty, error) {
	return duty{start: func(*sandbox.Command) error { return s.startWatchingPrograms() }}, nil
}

// startWatchingPrograms costs a run that neither records nor denies programs nothing.
func (s *session) startWatchingPrograms() error {
	// No reload may bring a deny rule between this look at the policy and the watch for one.
	s.reloading.mu.Lock()
	defer s.reloading.mu.Unlock()
	if pol := s.currentPolicy(); pol.Recording().Exec || pol.DeniesCommands() {
		err := s.box.WatchPrograms(s.allowExec)
		if err == nil {
			return nil
		} else if pol.DeniesCommands() {
			rules := pol.CommandRules()
			return fmt.Errorf("can't apply the deny rules for commands (%s) inside the sandbox: %w\n  run postern elsewhere, or remove those rules",
				rules[len(rules)-1].Position, err)
		}
		if pol.Recording().ExecRequired {
			return fmt.Errorf("can't record programs, which the admin's limit requires: %w\n  run postern elsewhere", err)
		}
		message := fmt.Sprintf("programs are not recorded in this run: %v", err)
		fmt.Fprintf(os.Stderr, "postern: %s\n", message)
		if _, err := s.record(audit.Event{Kind: audit.Policy, Reason: audit.Unrecorded, Message: message}); err != nil {
			return fmt.Errorf("can't write the log: %w", err)
		}
	}
	others := s.reloading.follow
	s.reloading.follow = func(next *policy.Policy) []string {
		postponed := others(next)
		if next.DeniesCommands() {
			postponed = append(postponed, "deny in commands, which until then only the agent's hook applies")
		}
		return postponed
	}
	return nil
}

// allowExec decides on a program, and has that in the log before it starts.
func (s *session) allowExec(x sandbox.Exec) bool {
	pol := s.currentPolicy()
	e := audit.Event{Kind: audit.Exec, Decision: audit.Allow}
	if d, denied := denyExec(pol, x); denied {
		e.Decision, e.Reason, e.Message = audit.Deny, audit.Reason(d.Reason), d.Message
		if e.Rule = d.Rule; d.Rule != "" {
			e.Layer, e.Source = string(d.Position.Layer), d.Position.String()
		}
	} else if !pol.Recording().Exec {
		return true
	} else {
		e.Message = s.mask(provenance(x))
	}
	if e.PID, e.Path, e.Dir = x.PID, s.mask(x.Path), s.mask(x.Dir); e.Blocked() || pol.Recording().Arguments {
		e.Args = x.Args
	}
	_, err := s.record(e)
	return err == nil && !e.Blocked()
}

// denyExec judges a program by every name that it goes by, as its caller is free to choose the first argument.
func denyExec(pol *policy.Policy, x sandbox.Exec) (policy.CommandDecision, bool) {
	if !pol.DeniesCommands() {
		return policy.CommandDecision{}, false
	}
	first := min(1, len(x.Args))
	var commands [][]string
	for _, name := range slices.Compact(slices.Concat(x.Args[:first], []string{x.Path}, x.Links)) {
		commands = append(commands, append([]string{name}, x.Args[first:]...))
	}
	for _, command := range append(commands, x.Interpreters...) {
		if d := pol.DecideExec(command); d.Verdict == policy.Deny {
			return d, true
		}
	}
	if x.Err != nil {
		return policy.CommandDecision{Reason: policy.Unknowable, Message: "it may be a denied command, as " + x.Err.Error()}, true
	}
	return policy.CommandDecision{}, false
}

// provenance says what runs, where the path alone does not.
func provenance(x sandbox.Exec) string {
	var facts []string
	if x.Err != nil {
		facts = append(facts, "the program is not known, as "+x.Err.Error())
	}
	if len(x.Links) > 0 {
		facts = append(facts, "leads to "+x.Links[len(x.Links)-1])
	}
	if len(x.Interpreters) > 0 {
		facts = append(facts, "a script for "+x.Interpreters[0][0])
	}
	return strings.Join(facts, "; ")
}
