package run

import (
	"fmt"
	"slices"
	"strings"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/sandbox"
)

// watchPrograms has each program that starts inside checked and logged. It costs nothing
// unless the policy records programs or denies some.
func (r *runner) watchPrograms() error {
	r.onStart = append(r.onStart, r.startWatchingPrograms)
	return nil
}

func (r *runner) startWatchingPrograms(*sandbox.Command) error {
	// A reload must not add a deny rule between this check and the OnReload below.
	defer r.HoldReloads()()
	if pol := r.Current(); pol.Recording().Exec || pol.DeniesCommands() {
		err := r.box.WatchPrograms(r.allowExec)
		if err == nil {
			return nil
		} else if pol.DeniesCommands() {
			rules := pol.Settings().Commands
			return fmt.Errorf("can't apply the deny rules for commands (%s) inside the sandbox: %w\n  run postern elsewhere, or remove those rules",
				rules[len(rules)-1].Position, err)
		}
		if pol.Recording().ExecRequired {
			return fmt.Errorf("can't record programs, which the admin's limit requires: %w\n  run postern elsewhere", err)
		}
		message := fmt.Sprintf("programs are not recorded in this run: %v", err)
		printNow(message)
		if err := r.Require(audit.Event{Kind: audit.Policy, Reason: audit.Unrecorded, Message: message}); err != nil {
			return err
		}
	}
	r.OnReload(func(next *policy.Policy) []string {
		if next.DeniesCommands() {
			return []string{"deny in commands, which until then only the agent's hook applies"}
		}
		return nil
	})
	return nil
}

// allowExec decides whether a program may start, and logs the decision first.
func (r *runner) allowExec(x sandbox.Exec) bool {
	pol := r.Current()
	e := audit.Event{Kind: audit.Exec, Decision: audit.Allow}
	if d, denied := denyExec(pol, x); denied {
		e.Decision, e.Reason, e.Message = audit.Deny, audit.Reason(d.Reason), d.Message
		if e.Rule = d.Rule; d.Rule != "" {
			e.Layer, e.Source = string(d.Position.Layer), d.Position.String()
		}
	} else if !pol.Recording().Exec {
		return true
	} else {
		e.Message = r.Mask(describeExec(x))
	}
	if e.PID, e.Path, e.Dir = x.PID, r.Mask(x.Path), r.Mask(x.Dir); e.Blocked() || pol.Recording().Arguments {
		e.Args = x.Args
	}
	_, err := r.Record(e)
	return err == nil && !e.Blocked()
}

// denyExec checks a program under each of its names, because its caller can choose any first argument.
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

// describeExec says what really runs when the path is a link or a script.
func describeExec(x sandbox.Exec) string {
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
