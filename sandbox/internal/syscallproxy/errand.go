//go:build linux

// Package syscallproxy stands in for namespaces. A seccomp filter refuses or holds the calls
// that Landlock does not confine, and the sandbox's owner carries the held ones out.
//
// A call that names anything in memory or by descriptor never goes on in the kernel, as another thread
// could change that after the check. Only those that name a process by a number in a register do.
package syscallproxy

import (
	"errors"
	"net"
	"net/netip"
	"os"
	"runtime"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/sandbox/internal/execwatch"
	"github.com/postern/postern/sandbox/internal/lockdown"
	"github.com/postern/postern/sandbox/internal/proctree"
	"github.com/postern/postern/sandbox/internal/seccomp"
)

// workers bounds the calls that are carried out together.
const workers = 8

// A Runner says what may be done for a sandbox. Its paths are free of links.
type Runner struct {
	Tree     proctree.Root
	Writable []string
	Sockets  []string
	// Door returns what takes the other end of a program's TCP connection to an address, or nil to refuse it.
	Door func(to netip.AddrPort, program string) func(*net.TCPConn)
	// Exec is asked about each exec, if the filter holds those.
	Exec func(execwatch.Exec) bool
}

// Serve answers calls until no process has the filter, and then closes file.
func (r *Runner) Serve(file *os.File) {
	defer file.Close()
	listener, calls, table := seccomp.Listen(int(file.Fd())), make(chan func(error)), changes()
	defer close(calls)
	for range workers {
		go func() {
			// The thread stays locked, and ends with the goroutine. Root's must have no more rights than the caller.
			runtime.LockOSThread()
			err := lockdown.DropCapabilities()
			for work := range calls {
				work(err)
			}
		}()
	}
	answerExec := execwatch.Answerer(listener, r.Exec)
	listener.Serve(func(held *seccomp.Call) {
		if held.Number == unix.SYS_EXECVE || held.Number == unix.SYS_EXECVEAT {
			answerExec(held)
			return
		}
		done := make(chan struct{})
		calls <- func(err error) {
			defer close(done)
			if err == nil {
				err = r.run(caller{held, listener}, table)
			}
			switch errno, isErrno := errors.AsType[unix.Errno](err); {
			case errors.Is(err, errAnswered):
			case err == nil || isErrno:
				listener.Finish(held, errno)
			default:
				listener.Finish(held, unix.EIO)
			}
		}
		<-done
	})
}

// errAnswered says that the call needs no further answer.
var errAnswered = errors.New("answered")

func (r *Runner) run(c caller, table map[uint32]change) error {
	if change, ok := table[uint32(c.Number)]; ok {
		return r.change(c, change)
	}
	switch c.Number {
	case unix.SYS_CONNECT:
		return r.connect(c)
	case unix.SYS_IOCTL:
		return openTerminal(c)
	case unix.SYS_KILL:
		if c.int(0) <= 0 {
			return r.killGroup(c)
		}
		return r.ifInside(c, c.int(0))
	case unix.SYS_TKILL, unix.SYS_TGKILL, unix.SYS_RT_SIGQUEUEINFO, unix.SYS_RT_TGSIGQUEUEINFO, unix.SYS_PRLIMIT64,
		unix.SYS_SCHED_SETAFFINITY, unix.SYS_SCHED_SETPARAM, unix.SYS_SCHED_SETSCHEDULER, unix.SYS_SCHED_SETATTR:
		return r.ifInside(c, c.int(0))
	case unix.SYS_SETPRIORITY, unix.SYS_IOPRIO_SET:
		return r.ifInside(c, c.int(1))
	}
	return unix.ENOSYS
}

// ifInside lets a call go on if it is aimed at a process of the sandbox.
func (r *Runner) ifInside(c caller, pid int) error {
	switch {
	case r.Tree.Holds(pid):
		c.listener.Answer(c.Call, 0)
		return errAnswered
	case pid <= 0:
		return unix.EINVAL
	case errors.Is(unix.Kill(pid, 0), unix.ESRCH):
		return unix.ESRCH
	}
	return unix.EPERM
}

// killGroup signals those members of a process group that are inside.
func (r *Runner) killGroup(c caller) (err error) {
	group := -c.int(0)
	if group == 0 {
		if group, err = unix.Getpgid(int(c.Thread)); err != nil {
			return err
		}
	}
	self, err := c.process()
	if err != nil {
		return err
	} else if !c.waits() {
		return errAnswered
	}
	if !r.Tree.Signal(unix.Signal(c.int(1)), func(pid int) bool {
		if c.int(0) == -1 {
			return pid != self
		}
		its, err := unix.Getpgid(pid)
		return err == nil && its == group
	}) {
		return unix.ESRCH
	}
	return nil
}
