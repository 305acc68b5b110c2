//go:build linux

package sandbox

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/util/step"
	"github.com/postern/postern/sandbox/internal/seccomp"
)

// watch hands out the listener for the command's execs. Init could not serve it: the
// thread that starts the command is stuck in vfork until the first is answered.
func (p *initProcess) watch(confined confinedThread) error {
	var listener int
	var refusal error
	if err := confined.do(func() error {
		listener, refusal = seccomp.HoldExecs()
		return nil
	}); err != nil {
		return err
	}
	if refusal != nil {
		return p.conn.Send(report{Kind: notWatching, Failure: noListener(refusal)})
	}
	// Only a socket that is made inside can ask about the others there.
	diag, noDiag := unix.Socket(unix.AF_NETLINK, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, unix.NETLINK_SOCK_DIAG)
	err := errors.Join(p.conn.Send(report{Kind: watching, Diag: noDiag == nil}), p.conn.SendFD(listener), unix.Close(listener))
	if noDiag == nil {
		err = errors.Join(err, p.conn.SendFD(diag), unix.Close(diag))
	}
	return err
}

// noListener explains why a filter got no listener.
func noListener(err error) step.Flat {
	f := step.Flatten(step.Notifications.Failed(fmt.Errorf("the kernel gives no seccomp notifications (%w)", err)))
	if f.Errno == unix.EBUSY {
		f.Message = "whatever postern runs in has taken the one seccomp listener that a process can have"
	}
	return f
}
