//go:build linux

package sandbox

import (
	"errors"
	"fmt"
	"syscall"
	"testing"
)

func TestAnErrorKeepsItsStepAndErrnoBetweenProcesses(t *testing.T) {
	sent := fmt.Errorf("outer: %w", StepMounts.errorf("mount: %w", syscall.EPERM))
	if got := encodeError(sent).decode(); FailedStep(got) != StepMounts || !errors.Is(got, syscall.EPERM) || got.Error() != sent.Error() {
		t.Errorf("got %v at step %q", got, FailedStep(got))
	}
	if got := encodeError(errors.New("plain")).decode(); FailedStep(got) != 0 || errors.Unwrap(got) != nil {
		t.Errorf("a plain error became %#v", got)
	}
}
