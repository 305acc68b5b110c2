// Package step says at which step a sandbox failed to start.
package step

import (
	"errors"
	"syscall"
)

// A Step is something that a sandbox needs of the kernel.
type Step uint8

// The steps. The zero value is none of them.
const (
	UserNamespace Step = iota + 1
	Mounts
	Network
	Landlock
	Seccomp
	Notifications // seccomp's, with the right to read the caller
	Overlay
)

func (s Step) String() string {
	return [...]string{"", "user namespace", "mounts", "network", "Landlock", "seccomp", "seccomp notifications", "overlay"}[s]
}

// An Error is a step's failure. It reads as its cause does.
type Error struct {
	Step Step
	Err  error
}

func (e *Error) Error() string { return e.Err.Error() }
func (e *Error) Unwrap() error { return e.Err }

// Failed marks err as the step's, unless it is nil or has a step already.
func (s Step) Failed(err error) error {
	if err == nil || Of(err) != 0 {
		return err
	}
	return &Error{s, err}
}

// Of returns the step that err holds, or zero.
func Of(err error) Step {
	if e, ok := errors.AsType[*Error](err); ok {
		return e.Step
	}
	return 0
}

// A Flat is what another process can be told of an error.
type Flat struct {
	Step    Step
	Errno   syscall.Errno
	Message string
}

// Flatten keeps the step, the errno and the text of err.
func Flatten(err error) Flat {
	errno, _ := errors.AsType[syscall.Errno](err)
	return Flat{Of(err), errno, err.Error()}
}

// Err makes an error of f again.
func (f Flat) Err() error {
	if f.Step == 0 {
		return cause{f}
	}
	return &Error{f.Step, cause{f}}
}

type cause struct{ Flat }

func (c cause) Error() string { return c.Message }

func (c cause) Unwrap() error {
	if c.Errno == 0 {
		return nil
	}
	return c.Errno
}
