//go:build linux

package sandbox

import (
	"fmt"

	"github.com/postern/postern/internal/util/step"
	"github.com/postern/postern/sandbox/internal/execwatch"
)

// WatchPrograms has each exec inside wait for allow, and fail with EPERM unless that
// returns true. An exec of a file that is missing or not executable just fails. Call it
// between Build and Run; after an error the sandbox can still run, unwatched.
//
// allow is called concurrently. It is a gate and no boundary: the kernel reads the path
// and the arguments again afterwards, and another thread may have changed them by then.
func (s *Sandbox) WatchPrograms(allow func(Exec) bool) error {
	ask := func(e execwatch.Exec) bool { return allow(Exec(e)) }
	if s.bare != nil {
		s.bare.errands.Exec = ask // there is one listener, which Run gets
		return nil
	}
	if err := execwatch.CanRead(s.init.PID); err != nil {
		return unreadable(err)
	}
	_ = s.conn.Send(order{Watch: true}) // as in Build, receive tells why an order can't be sent
	r, err := s.receive()
	if err != nil {
		return err
	} else if r.Kind != watching {
		return r.Failure.Err()
	}
	listener, err := s.conn.ReceiveFD()
	if err != nil {
		return err
	}
	go execwatch.Serve(listener, ask)
	if r.Diag {
		diag, err := s.conn.ReceiveFD()
		if err != nil {
			return err
		}
		s.everyOwner.Use(diag)
	}
	return nil
}

func unreadable(err error) error {
	return step.Notifications.Failed(fmt.Errorf("the memory of processes inside can't be read (%w); see the sysctl kernel.yama.ptrace_scope", err))
}
