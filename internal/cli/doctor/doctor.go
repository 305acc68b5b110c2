// Package doctor implements postern doctor. It tries each kernel feature that a sandbox needs,
// and says how to fix the ones that fail.
package doctor

import (
	"fmt"
	"io"
	"strings"

	"github.com/postern/postern/sandbox"
)

// A Status is the outcome of a check.
type Status string

// The statuses.
const (
	OK      Status = "ok"
	Limited Status = "limited" // it works, but an older kernel enforces less
	Failed  Status = "failed"
	Untried Status = "untried" // it needs a step that failed
)

// A Check is the result of trying one step.
type Check struct {
	Step string `json:"step"`
	// Required is false if the full posture can start without it.
	Required bool   `json:"required"`
	Status   Status `json:"status"`
	Gives    string `json:"gives"`
	Detail   string `json:"detail,omitempty"`
	Remedy   Remedy `json:"remedy,omitzero"`
}

// A Report is the output of postern doctor.
type Report struct {
	Version int    `json:"version"` // of this format
	Machine string `json:"machine"`
	// Postures says in which postures a program was really run.
	Postures    Postures `json:"postures"`
	LandlockABI int      `json:"landlock_abi"`
	Checks      []Check  `json:"checks"`
	// Verdict is one line: whether run works, and if not, what to do.
	Verdict string `json:"verdict"`
}

// Postures has a field for each value of run's --posture.
type Postures struct {
	Full     bool `json:"full"`
	Landlock bool `json:"landlock"`
}

const (
	formatVersion = 1
	weaker        = "postern run --posture landlock needs no namespaces, and is weaker"
)

// Print writes the report for a person. The verdict is its last line.
func (r Report) Print(w io.Writer) {
	fmt.Fprintf(w, "%s\n\n", r.Machine)
	for _, c := range r.Checks {
		fmt.Fprintf(w, "%-8s %-22s %s\n", c.Status, c.Step, c.Gives)
		for _, line := range [][2]string{{"", c.Detail}, {"cause: ", c.Remedy.Cause}, {"remedy: ", c.Remedy.Do}} {
			if line[1] != "" {
				fmt.Fprintf(w, "%11s%s%s\n", "", line[0], line[1])
			}
		}
	}
	if len(r.Checks) > 0 {
		fmt.Fprintln(w)
	}
	if !r.Postures.Full && r.Postures.Landlock {
		fmt.Fprintln(w, weaker+"; it works here.")
	}
	fmt.Fprintln(w, r.Verdict)
}

// Advise adds the cause and the remedy to a sandbox.StepError. It returns any other error unchanged.
func Advise(err error) error {
	if sandbox.FailedStep(err) == 0 {
		return err
	}
	return advise(err, Gather())
}

func advise(err error, f Facts) error {
	s := sandbox.FailedStep(err)
	lines := []string{fmt.Sprintf("the step that failed: %s, for %s", s, gives(s))}
	r := remedyFor(s, err, f)
	if r != (Remedy{}) {
		lines = append(lines, "cause: "+r.Cause, "remedy: "+r.Do)
	}
	if needsNamespaces := s == sandbox.StepUserNamespace || s == sandbox.StepMounts || s == sandbox.StepNetwork; needsNamespaces && r != (Remedy{}) && f.LandlockABI > 1 && !f.InPostern {
		lines = append(lines, "or: "+weaker)
	}
	return fmt.Errorf("%w\n  %s\n  to try every step: postern doctor", err, strings.Join(lines, "\n  "))
}

// gives says what a step provides.
func gives(s sandbox.Step) string {
	return map[sandbox.Step]string{
		sandbox.StepUserNamespace: "a sandbox without root, whose processes end with the run",
		sandbox.StepMounts:        "a root that holds only what is granted, and a private home",
		sandbox.StepNetwork:       "a network whose only way out is the proxy",
		sandbox.StepLandlock:      "the kernel's own check of files, signals and sockets",
		sandbox.StepSeccomp:       "the refusal of risky system calls",
		sandbox.StepNotifications: "the log of programs, deny rules for commands, and the landlock posture",
		sandbox.StepOverlay:       "run --review",
	}[s]
}
