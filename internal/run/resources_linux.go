package run

import (
	"fmt"
	"os"
	"strings"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/explain"
	"github.com/postern/postern/internal/rules/describe"
	"github.com/postern/postern/internal/run/cgroup"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/sandbox"
)

// A limiter applies the policy's resources block, with a cgroup if it can get one and otherwise with rlimits.
type limiter struct {
	policy.Resources
	run     *runner
	group   *cgroup.Group
	noGroup error // why there is no cgroup
}

func (r *runner) limitResources() error {
	if r.settings.Resources == (policy.Resources{}) {
		return nil
	}
	l := &limiter{Resources: r.settings.Resources, run: r}
	if l.Memory > 0 || l.Processes > 0 {
		var tree *cgroup.Tree
		if tree, l.noGroup = cgroup.Own(); l.noGroup == nil {
			l.group, l.noGroup = tree.Make(r.ID, cgroup.Limits{Memory: l.Memory, Tasks: l.Processes})
		}
	}
	if l.Processes > 0 && l.noGroup != nil && r.opts.Posture == Landlock {
		return landlockError(describe.WhereLast(r.Initial, "resources.processes"), "limit processes without a cgroup",
			l.noGroup.Error(), "take processes out of the resources block")
	}
	if l.Processes > 0 && l.noGroup != nil && isMachineRoot() {
		return fmt.Errorf("%s: can't limit processes: RLIMIT_NPROC does not bind root, and %w\n  run postern as another user, or in a cgroup of its own; postern doctor says how",
			describe.WhereLast(r.Initial, "resources.processes"), l.noGroup)
	}
	if l.group != nil {
		r.Defer("cgroup", l.removeGroup)
	}
	r.onStart = append(r.onStart, l.start)
	return nil
}

// isMachineRoot reports whether the user is the real root. Rlimits do bind the root of a rootless container.
func isMachineRoot() bool {
	if os.Geteuid() != 0 {
		return false
	}
	text, _ := os.ReadFile("/proc/self/uid_map")
	ids := strings.Fields(string(text))
	return len(ids) < 2 || ids[0] != "0" || ids[1] == "0"
}

// summary says which resource limits are in force, and what enforces them.
func (l *limiter) summary() (lines []string) {
	var parts []string
	add := func(applies bool, format string, value any) {
		if applies {
			parts = append(parts, fmt.Sprintf(format, value))
		}
	}
	if l.group != nil {
		add(l.Memory > 0, "%s of memory in all", describe.Bytes(l.Memory))
		add(l.Processes > 0, "%d processes and threads", l.Processes)
		lines = append(lines, "resources, by cgroup v2: "+strings.Join(parts, "; "))
	} else if l.noGroup != nil {
		add(l.Memory > 0, "%s of private memory for each process, not for all together", describe.Bytes(l.Memory))
		add(l.Processes > 0, "about %d processes and threads", l.Processes)
		lines = append(lines, fmt.Sprintf("resources, by rlimits, as %v: %s", l.noGroup, strings.Join(parts, "; ")))
	}
	if l.Time > 0 {
		lines = append(lines, "resources: the run is ended after "+describe.Duration(l.Time))
	}
	return lines
}

func (l *limiter) start(c *sandbox.Command) error {
	// Rlimits are weaker than what the policy asks for, so --quiet does not hide them.
	if !l.run.Quiet || l.noGroup != nil {
		printNow(l.summary()...)
	}
	c.Limits = sandbox.Limits{Time: l.Time, TimeUp: func() {
		l.reached(audit.Timeout, fmt.Sprintf("the run has used its %s (time in the policy's resources block), and is ended", describe.Duration(l.Time)))
	}}
	if l.group != nil {
		c.Limits.Cgroup = l.group.Procs
		l.run.Defer("resource limits", l.reportHits)
	} else {
		c.Limits.Data, c.Limits.Tasks = l.Memory, l.Processes
	}
	return l.run.Require(audit.Event{Kind: audit.Policy, Reason: audit.Limit, Message: strings.Join(l.summary(), "; ")})
}

// reportHits reports the limits that were reached, which the command saw only as a kill or a failed fork.
func (l *limiter) reportHits() {
	killed, refused := l.group.Hits()
	if killed > 0 {
		l.reached(audit.Limit, fmt.Sprintf("the run reached its %s (memory in the policy's resources block): %s",
			describe.Bytes(l.Memory), explain.Count(killed, "kill")))
	}
	if refused > 0 {
		l.reached(audit.Limit, fmt.Sprintf("the run reached its %d processes and threads (processes in the policy's resources block): %s",
			l.Processes, explain.Count(refused, "failed fork")))
	}
}

func (l *limiter) reached(reason audit.Reason, message string) {
	l.run.Report(audit.Event{Kind: audit.Policy, Reason: reason, Message: message})
}

func (l *limiter) removeGroup() {
	// A cgroup can't be removed while the sandbox's init process is in it.
	_ = l.run.box.Close()
	if err := l.group.Close(); err != nil && !l.run.Quiet {
		fmt.Fprintf(os.Stderr, "postern: can't remove the run's cgroup, which the next run there will do: %v\n", err)
	}
}
