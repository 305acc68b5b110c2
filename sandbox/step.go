package sandbox

import "errors"

// A Step is a part of a sandbox's start-up that depends on one kernel feature.
type Step uint8

// The steps. The zero Step is none of them.
const (
	StepUserNamespace Step = iota + 1 // create the namespaces without privileges
	StepMounts                        // build the root file system
	StepNetwork                       // set up the loopback and its listeners
	StepLandlock                      // apply the Landlock rules
	StepSeccomp                       // install the system call filter
	StepNotifications                 // receive seccomp notifications and read the caller's memory
	StepOverlay                       // mount Layout.Overlays
)

func (s Step) String() string {
	return [...]string{"", "user namespace", "mounts", "network", "Landlock", "seccomp", "seccomp notifications", "overlay"}[s]
}

// A StepError says at which step a sandbox failed to start. Its text is that of Err.
type StepError struct {
	Step Step
	Err  error
}

func (e *StepError) Error() string { return e.Err.Error() }
func (e *StepError) Unwrap() error { return e.Err }

// FailedStep returns the step of the StepError in err's chain, or zero if there is none.
func FailedStep(err error) Step {
	if e, ok := errors.AsType[*StepError](err); ok {
		return e.Step
	}
	return 0
}
