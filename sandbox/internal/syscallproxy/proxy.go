//go:build linux

// Package syscallproxy does the job of namespaces in a sandbox that has none. Its seccomp filter
// refuses or intercepts the system calls that Landlock does not check. The sandbox's owner
// checks each intercepted call and carries it out on the caller's behalf.
//
// If a call's arguments are in memory or are descriptors, the kernel is never allowed to continue
// it, because another thread could change them after the check. Only calls that take a PID in
// a register are continued, and execs, whose check is not a security boundary.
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

// workers is how many system calls are carried out at a time.
const workers = 8

// A Proxy carries out system calls for one sandbox. Its paths contain no symbolic links.
type Proxy struct {
	Tree     proctree.Root // the processes inside
	Writable []string      // where files' metadata may be changed
	Sockets  []string      // the Unix sockets that may be connected to
	// Route is called when a program connects to a TCP address. It returns a function that takes
	// the server's end of the connection, or nil to refuse it.
	Route func(to netip.AddrPort, program string) func(*net.TCPConn)
	// Exec decides on each exec. It is needed if Options.Execs is set.
	Exec func(execwatch.Exec) bool
}

// Serve answers calls until no process has the filter, and then closes file.
func (p *Proxy) Serve(file *os.File) {
	defer file.Close()
	listener, calls, table := seccomp.Listen(int(file.Fd())), make(chan func(error)), changes()
	defer close(calls)
	for range workers {
		go func() {
			// When the user is root, this thread must have no more rights than the caller. It is
			// never unlocked, so it exits with the goroutine.
			runtime.LockOSThread()
			err := lockdown.DropCapabilities()
			for work := range calls {
				work(err)
			}
		}()
	}
	answerExec := execwatch.Handler(listener, p.Exec)
	listener.Serve(func(n *seccomp.Notification) {
		if n.Number == unix.SYS_EXECVE || n.Number == unix.SYS_EXECVEAT {
			answerExec(n)
			return
		}
		done := make(chan struct{})
		calls <- func(err error) {
			defer close(done)
			if err == nil {
				err = p.run(caller{n, listener}, table)
			}
			switch errno, isErrno := errors.AsType[unix.Errno](err); {
			case errors.Is(err, errAnswered):
			case err == nil || isErrno:
				listener.Finish(n, errno)
			default:
				listener.Finish(n, unix.EIO)
			}
		}
		<-done
	})
}

// errAnswered says that a handler has already answered the call, or that the caller is gone.
var errAnswered = errors.New("answered")

func (p *Proxy) run(c caller, table map[uint32]change) error {
	if change, ok := table[uint32(c.Number)]; ok {
		return p.change(c, change)
	}
	switch c.Number {
	case unix.SYS_CONNECT:
		return p.connect(c)
	case unix.SYS_IOCTL:
		return openTerminal(c)
	case unix.SYS_KILL:
		if c.int(0) <= 0 {
			return p.killGroup(c)
		}
		return p.ifInside(c, c.int(0))
	case unix.SYS_TKILL, unix.SYS_TGKILL, unix.SYS_RT_SIGQUEUEINFO, unix.SYS_RT_TGSIGQUEUEINFO, unix.SYS_PRLIMIT64,
		unix.SYS_SCHED_SETAFFINITY, unix.SYS_SCHED_SETPARAM, unix.SYS_SCHED_SETSCHEDULER, unix.SYS_SCHED_SETATTR:
		return p.ifInside(c, c.int(0))
	case unix.SYS_SETPRIORITY, unix.SYS_IOPRIO_SET:
		return p.ifInside(c, c.int(1))
	}
	return unix.ENOSYS
}

// ifInside lets the kernel continue a call if its target is a process inside the sandbox.
func (p *Proxy) ifInside(c caller, pid int) error {
	switch {
	case p.Tree.Contains(pid):
		c.listener.Continue(c.Notification)
		return errAnswered
	case pid <= 0:
		return unix.EINVAL
	case errors.Is(unix.Kill(pid, 0), unix.ESRCH):
		return unix.ESRCH
	}
	return unix.EPERM
}

// killGroup signals those members of a process group that are inside.
func (p *Proxy) killGroup(c caller) (err error) {
	group := -c.int(0)
	if group == 0 {
		if group, err = unix.Getpgid(int(c.Thread)); err != nil {
			return err
		}
	}
	self, err := c.process()
	if err != nil {
		return err
	} else if !c.isPending() {
		return errAnswered
	}
	if !p.Tree.Signal(unix.Signal(c.int(1)), func(pid int) bool {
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
