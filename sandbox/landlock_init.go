//go:build linux

package sandbox

import (
	"errors"
	"fmt"
	"math"
	"os"
	"os/signal"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/util/initproc"
	"github.com/postern/postern/internal/util/step"
	"github.com/postern/postern/sandbox/internal/lockdown"
	"github.com/postern/postern/sandbox/internal/proctree"
	"github.com/postern/postern/sandbox/internal/seccomp"
	"github.com/postern/postern/sandbox/internal/syscallproxy"
)

// bareInitName is the whole command line of an init that has no namespaces.
const bareInitName = "postern-bare-init"

// keep does what the kernel does for a PID namespace: when init ends, it kills all the
// others. It leaves the owner's session, so that a signal to the whole job spares it.
func keep() error {
	if err := becomeReaper(); err != nil {
		return err
	}
	pid, err := syscall.ForkExec("/proc/self/exe", []string{bareInitName}, &syscall.ProcAttr{
		Env: os.Environ(), Files: []uintptr{0, 1, 2, initproc.ControlFD},
	})
	if err != nil {
		return fmt.Errorf("can't start the sandbox's init process: %w", err)
	}
	defer proctree.End()
	child, err := os.FindProcess(pid)
	if err != nil {
		return err
	}
	if _, err := unix.Setsid(); err != nil {
		return os.NewSyscallError("setsid", err)
	}
	_ = unix.CloseRange(0, 2, 0)
	go func() {
		// Init sees this too, unless it has been stopped.
		awaitHangUp()
		_ = child.Kill()
	}()
	_, err = child.Wait()
	return err
}

func awaitHangUp() {
	for {
		if _, err := unix.Poll([]unix.PollFd{{Fd: initproc.ControlFD, Events: unix.POLLRDHUP}}, -1); !errors.Is(err, unix.EINTR) {
			return
		}
	}
}

// becomeReaper gives this process the orphans below it, and spares it the signals that process 1 is spared.
func becomeReaper() error {
	unheard := make(chan os.Signal, 1)
	notifyForwarded(unheard)
	for _, sig := range []os.Signal{unix.SIGTTIN, unix.SIGTTOU} {
		if !signal.Ignored(sig) {
			signal.Notify(unheard, sig)
		}
	}
	return errors.Join(
		os.NewSyscallError("prctl", unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)),
		os.NewSyscallError("close_range", unix.CloseRange(initproc.ControlFD, math.MaxUint32, unix.CLOSE_RANGE_CLOEXEC)),
	)
}

// runBare is run with no namespaces. This init stays dumpable, or the owner could not read
// its first exec. Landlock keeps the command from tracing it, and seccomp from its confined thread.
func (p *initProcess) runBare() (report, error) {
	if err := becomeReaper(); err != nil {
		return report{}, err
	}
	defer proctree.End() // in case the keeper is gone
	p.tree, p.group = proctree.Root(os.Getpid()), unix.Getpgrp()
	first, err := p.conn.Receive()
	if err != nil {
		return report{}, err
	}
	confined := newConfinedThread(func() error { return confineBare(first.LandlockABI, first.Plan.Grants) })
	if err := confined.do(func() error { return nil }); err != nil {
		return report{}, err
	}
	if err := p.conn.Send(report{Kind: built, PID: os.Getpid()}); err != nil {
		return report{}, err
	}
	signals := make(chan os.Signal, signalQueue)
	notifyForwarded(signals)
	next, err := p.conn.Receive()
	if err == nil {
		err = p.holdCalls(confined, syscallproxy.Options{LandlockABI: first.LandlockABI, Execs: next.Watch})
	}
	if err == nil {
		next, err = p.conn.Receive()
	}
	if err != nil {
		return report{}, err
	}
	return p.runCommand(confined, &next.Command, signals, nil)
}

func confineBare(abi int, grants []lockdown.Grant) error {
	if err := lockdown.DropWhatPrivilegesItHas(); err != nil {
		return fmt.Errorf("can't drop privileges: %w", err)
	}
	if err := lockdown.LandlockAlone(abi, grants); err != nil {
		return step.Landlock.Failed(fmt.Errorf("can't apply Landlock: %w", err))
	}
	if err := seccomp.Restrict(seccomp.Options{}); err != nil {
		return step.Seccomp.Failed(fmt.Errorf("can't apply seccomp: %w", err))
	}
	return nil
}

// holdCalls hands out the one listener that the command's processes can have.
func (p *initProcess) holdCalls(confined confinedThread, o syscallproxy.Options) error {
	var listener int
	if err := confined.do(func() (err error) {
		o.Process, o.Thread = os.Getpid(), unix.Gettid()
		listener, err = seccomp.Hold(syscallproxy.Filter(o))
		return err
	}); err != nil {
		return fmt.Errorf("can't make the sandbox's connections for it: %w", noListener(err).Err())
	}
	return errors.Join(p.conn.Send(report{Kind: watching}), p.conn.SendFD(listener), unix.Close(listener))
}
