//go:build linux

package sandbox

import (
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"
)

// Run runs the command and returns its exit status, or 128+n after signal n.
// By then every process that it started is gone.
//
// The command shares the caller's terminal and, unless it is an interactive
// shell, process group. Meanwhile the caller's signals are passed on to it, and
// when it is suspended from a terminal, so is the caller.
func (s *Sandbox) Run(c Command) (int, error) {
	if len(c.Args) == 0 {
		return 0, errors.New("there is no command to run")
	}
	l := launch{Args: c.Args, Env: c.Env, Dir: c.Dir, Heartbeat: c.Heartbeat != nil, Data: c.Limits.Data, Tasks: c.Limits.Tasks, Cgroup: c.Limits.Cgroup != nil, Time: c.Limits.Time}
	if l.held() {
		if err := checkHolding(); err != nil {
			return 0, err
		}
	}
	if s.bare != nil {
		if err := s.prepareBare(&l); err != nil {
			return 0, err
		}
	}
	if stdin := int(s.streams[0].Fd()); isInteractiveShell(c.Args, stdin, int(s.streams[1].Fd()), int(s.streams[2].Fd())) {
		// Inside, it can't tell that it is in the background, and would take the
		// terminal from the user's shell. Reading no bytes stops this job until fg.
		_, _ = unix.Read(stdin, nil)
	}
	tty := openTerminal()
	defer tty.reclaim()

	// As in Build, receive tells why an order can't be sent.
	_ = s.conn.Send(order{Command: l})
	for _, f := range []*os.File{c.Heartbeat, c.Limits.Cgroup} {
		if f != nil {
			_ = s.conn.SendFD(int(f.Fd()))
		}
	}
	go func() {
		for {
			select {
			case sig := <-s.signals:
				number, _ := sig.(syscall.Signal)
				if number == unix.SIGCONT {
					tty.handBack()
				}
				_ = s.conn.Send(order{Signal: number})
			case <-s.closed:
				return
			}
		}
	}()
	for {
		switch r, err := s.receive(); {
		case err != nil:
			return 0, err
		case r.Kind == notStarted:
			return 0, &StartError{r.Status, r.Failure.Message}
		case r.Kind == exited:
			return r.Status, nil
		case r.Kind == timeUp && c.Limits.TimeUp != nil:
			c.Limits.TimeUp()
		case r.Kind == stopped && tty.fd >= 0:
			tty.remember(s.holds)
			// The user's shell watches this process, not the command.
			_ = unix.Kill(os.Getpid(), unix.SIGSTOP)
		}
	}
}

// isInteractiveShell reports whether args start a shell that, with these
// streams, will take the controlling terminal for job control.
func isInteractiveShell(args []string, streams ...int) bool {
	isNoTerminal := func(fd int) bool {
		_, err := unix.IoctlGetInt(fd, unix.TIOCGPGRP)
		return err != nil
	}
	return slices.Contains([]string{"sh", "ash", "dash", "bash", "ksh", "zsh", "fish"}, filepath.Base(args[0])) &&
		!slices.ContainsFunc(args[1:], func(arg string) bool { return !strings.HasPrefix(arg, "-") }) &&
		!slices.ContainsFunc(streams, isNoTerminal)
}

// controllingTerminal has fd -1 if the process has none.
type controllingTerminal struct {
	fd         int
	foreground bool
	inner      atomic.Int64 // the group inside that had it when the command was suspended
}

func openTerminal() *controllingTerminal {
	fd, err := unix.Open("/dev/tty", unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return &controllingTerminal{fd: -1}
	}
	group, err := unix.IoctlGetInt(fd, unix.TIOCGPGRP)
	return &controllingTerminal{fd: fd, foreground: err == nil && group == unix.Getpgrp()}
}

// remember notes the foreground group, if that is inside.
func (t *controllingTerminal) remember(isInside func(pid int) bool) {
	if group, err := unix.IoctlGetInt(t.fd, unix.TIOCGPGRP); err == nil && isInside(group) {
		t.inner.Store(int64(group))
	}
}

// handBack passes the terminal on after fg, which gives it to this process's
// group, while a job-control shell inside has a group of its own.
func (t *controllingTerminal) handBack() {
	if group, err := unix.IoctlGetInt(t.fd, unix.TIOCGPGRP); err != nil || group != unix.Getpgrp() {
		return
	}
	if inner := t.inner.Swap(0); inner != 0 {
		_ = unix.IoctlSetPointerInt(t.fd, unix.TIOCSPGRP, int(inner))
	}
}

// reclaim takes the terminal back from a job-control shell that ran inside.
// Such a shell can't return it, since the group it came from has no id there.
func (t *controllingTerminal) reclaim() {
	if t.fd < 0 {
		return
	}
	defer unix.Close(t.fd)
	group, err := unix.IoctlGetInt(t.fd, unix.TIOCGPGRP)
	if err != nil || !t.foreground || group > 0 && !errors.Is(unix.Kill(-group, 0), unix.ESRCH) {
		return
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var block, before unix.Sigset_t
	block.Val[0] = 1 << (unix.SIGTTOU - 1)
	if unix.PthreadSigmask(unix.SIG_BLOCK, &block, &before) == nil {
		_ = unix.IoctlSetPointerInt(t.fd, unix.TIOCSPGRP, unix.Getpgrp())
		_ = unix.PthreadSigmask(unix.SIG_SETMASK, &before, nil)
	}
}
