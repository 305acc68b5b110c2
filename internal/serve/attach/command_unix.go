//go:build unix

package attach

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// fromTerminal are the signals that a terminal sends to all of its foreground group.
var fromTerminal = []os.Signal{unix.SIGINT, unix.SIGQUIT, unix.SIGWINCH}

// catchSignals leaves ignored what is ignored, as under nohup, so that the command inherits that.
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
	// The command is tied to the thread that starts it.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	attr := &syscall.ProcAttr{Env: env, Files: []uintptr{0, 1, 2}, Sys: tiedToParent()}
	// A container's first process has no shell above it, and can give the terminal away for good.
	session, _ := unix.Getsid(0)
	attr.Sys.Foreground = os.Getpid() == 1 && session == 1 && isForeground(0)
	pid, status, err := start(args, attr)
	if err != nil {
		return status, err
	}
	done := make(chan struct{})
	defer close(done)
	go passOn(signals, pid, done)
	for {
		var ws syscall.WaitStatus
		switch ended, err := syscall.Wait4(-1, &ws, syscall.WUNTRACED, nil); {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			return Failed, fmt.Errorf("can't wait for the command: %w", err)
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

// passOn sends the command each signal that it has not had from the terminal too.
func passOn(signals <-chan os.Signal, pid int, done <-chan struct{}) {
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

// isForeground reports whether fd is a terminal that this process's group has.
func isForeground(fd int) bool {
	group, err := unix.IoctlGetInt(fd, unix.TIOCGPGRP)
	return err == nil && group == syscall.Getpgrp()
}

// start finds and starts the command as a shell would, and fails with a shell's status.
func start(args []string, attr *syscall.ProcAttr) (pid, status int, failure error) {
	name := args[0]
	status, failure = 127, fmt.Errorf("%s: command not found", name)
	for _, path := range candidates(name, attr.Env) {
		if info, err := os.Stat(path); err != nil || path != name && info.IsDir() {
			continue
		}
		pid, err := syscall.ForkExec(path, args, attr)
		if errors.Is(err, unix.ENOEXEC) {
			pid, err = syscall.ForkExec("/bin/sh", append([]string{"sh", path}, args[1:]...), attr)
		}
		switch {
		case err == nil:
			return pid, 0, nil
		case errors.Is(err, unix.ENOENT):
			status, failure = 127, fmt.Errorf("%s: its interpreter is not there", path)
		default:
			status, failure = 126, fmt.Errorf("%s: %w", path, err)
		}
	}
	return 0, status, failure
}

func candidates(name string, env []string) (paths []string) {
	if strings.Contains(name, "/") || name == "" {
		return []string{name}
	}
	for _, entry := range env {
		if search, ok := strings.CutPrefix(entry, "PATH="); ok {
			for _, dir := range filepath.SplitList(search) {
				if dir == "" {
					dir = "."
				}
				paths = append(paths, dir+"/"+name)
			}
		}
	}
	return paths
}
