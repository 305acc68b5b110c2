//go:build unix

package attach

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/session"
	"github.com/postern/postern/internal/util/execvp"
)

// fromTerminal are the signals that a terminal sends to all of its foreground group.
var fromTerminal = []os.Signal{unix.SIGINT, unix.SIGQUIT, unix.SIGWINCH}

// catchSignals skips the signals that are ignored, as under nohup, so that the command ignores them too.
func catchSignals() <-chan os.Signal {
	signals := make(chan os.Signal, 16)
	for _, sig := range append([]os.Signal{unix.SIGTERM, unix.SIGHUP, unix.SIGUSR1, unix.SIGUSR2, unix.SIGALRM}, fromTerminal...) {
		if !signal.Ignored(sig) {
			signal.Notify(signals, sig)
		}
	}
	return signals
}

// runCommand returns the command's status, or 128+n after signal n. As PID 1 it also reaps the orphans.
func runCommand(args, env []string, signals <-chan os.Signal) (int, error) {
	// Pdeathsig kills the command when the thread that started it exits, so keep that thread.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	attr := &syscall.ProcAttr{Env: env, Files: []uintptr{0, 1, 2}, Sys: tiedToParent()}
	// A container's first process has no shell above it, so it can hand the terminal to the command for good.
	sid, _ := unix.Getsid(0)
	attr.Sys.Foreground = os.Getpid() == 1 && sid == 1 && isForeground(0)
	pid, status, err := execvp.Start(args, attr)
	if err != nil {
		return status, err
	}
	done := make(chan struct{})
	defer close(done)
	go forwardSignals(signals, pid, done)
	for {
		var ws syscall.WaitStatus
		switch ended, err := syscall.Wait4(-1, &ws, syscall.WUNTRACED, nil); {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			return session.Failed, fmt.Errorf("can't wait for the command: %w", err)
		case ended != pid:
		case ws.Exited():
			return ws.ExitStatus(), nil
		case ws.Signaled():
			return 128 + int(ws.Signal()), nil
		case attr.Sys.Foreground && ws.StopSignal() == unix.SIGTSTP:
			_ = unix.Kill(-pid, unix.SIGCONT) // nobody could type fg
		}
	}
}

// forwardSignals sends each signal to the command, unless the terminal has sent it there too.
func forwardSignals(signals <-chan os.Signal, pid int, done <-chan struct{}) {
	tty, err := unix.Open("/dev/tty", unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err == nil {
		defer unix.Close(tty)
	}
	for {
		select {
		case sig := <-signals:
			if number, ok := sig.(syscall.Signal); ok && (!slices.Contains(fromTerminal, sig) || !isForeground(tty)) {
				_ = unix.Kill(pid, number)
			}
		case <-done:
			return
		}
	}
}

// isForeground reports whether fd is a terminal with this process's group in the foreground.
func isForeground(fd int) bool {
	group, err := unix.IoctlGetInt(fd, unix.TIOCGPGRP)
	return err == nil && group == syscall.Getpgrp()
}
