//go:build linux

package sandbox

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/util/step"
	"github.com/postern/postern/sandbox/internal/lockdown"
	"github.com/postern/postern/sandbox/internal/seccomp"
)

// A confinedThread has given everything up, and the command is started from it.
// It stays locked, so it ends with its goroutine.
type confinedThread struct {
	work chan func() error
	done chan error
}

func newConfinedThread(confine func() error) confinedThread {
	t := confinedThread{make(chan func() error), make(chan error)}
	go func() {
		runtime.LockOSThread()
		err := confine()
		for work := range t.work {
			if err == nil {
				err = work()
			}
			t.done <- err
		}
	}()
	return t
}

// do runs work on the thread, unless confining it or earlier work has failed.
func (t confinedThread) do(work func() error) error {
	t.work <- work
	return <-t.done
}

// spawn starts the command, which is the thread's last work.
func (p *initProcess) spawn(confined confinedThread, l *launch) (pid int, err error) {
	defer close(confined.work)
	var cgroup *os.File
	if l.Cgroup {
		if cgroup, err = p.conn.ReceiveFD(); err != nil {
			return 0, err
		}
		defer cgroup.Close()
	}
	err = confined.do(func() (err error) {
		if l.held() {
			pid, err = executeLimited(l, cgroup)
		} else {
			pid, err = execute(l)
		}
		return err
	})
	return pid, err
}

func confine(abi int, grants []lockdown.Grant) error {
	if err := lockdown.DropPrivileges(); err != nil {
		return fmt.Errorf("can't drop privileges: %w", err)
	}
	if err := lockdown.Landlock(abi, grants); err != nil {
		return step.Landlock.Failed(fmt.Errorf("can't apply Landlock: %w", err))
	}
	if err := seccomp.Restrict(seccomp.Options{RefuseGroupKill: abi < lockdown.ScopesSignals}); err != nil {
		return step.Seccomp.Failed(fmt.Errorf("can't apply seccomp: %w", err))
	}
	return nil
}

// execute finds and starts the command as a shell would.
func execute(c *launch) (int, error) {
	if err := unix.Chdir(c.Dir); err != nil && c.Dir != "" {
		return 0, fmt.Errorf("can't enter %s inside the sandbox: %w", c.Dir, err)
	}
	attr := &syscall.ProcAttr{Env: c.Env, Files: []uintptr{0, 1, 2}}
	// At its exit a shell returns the terminal to the group that it began in, and
	// dash fails if that is the owner's, which has no id here.
	attr.Sys = &syscall.SysProcAttr{Foreground: isInteractiveShell(c.Args, 0, 1, 2), Ptrace: c.held()}
	name := c.Args[0]
	failure := &StartError{127, name + ": command not found"}
	for _, path := range candidates(name, c.Env) {
		var stat unix.Stat_t
		if unix.Stat(path, &stat) != nil || path != name && stat.Mode&unix.S_IFMT == unix.S_IFDIR {
			continue
		}
		pid, err := syscall.ForkExec(path, c.Args, attr)
		if errors.Is(err, unix.ENOEXEC) {
			pid, err = syscall.ForkExec("/bin/sh", append([]string{"sh", path}, c.Args[1:]...), attr)
		}
		switch {
		case err == nil:
			return pid, nil
		case errors.Is(err, unix.EPERM): // as in execvp, a refusal ends the search
			return 0, &StartError{126, fmt.Sprintf("%s: %v", path, err)}
		case errors.Is(err, unix.ENOENT):
			failure = &StartError{127, path + ": its interpreter is not there inside the sandbox"}
		default:
			failure = &StartError{126, fmt.Sprintf("%s: %v", path, err)}
		}
	}
	return 0, failure
}

func candidates(name string, env []string) []string {
	if strings.Contains(name, "/") || name == "" {
		return []string{name}
	}
	search := "/usr/local/bin:/usr/bin:/bin"
	for _, entry := range env {
		if value, ok := strings.CutPrefix(entry, "PATH="); ok {
			search = value
		}
	}
	var paths []string
	for _, dir := range filepath.SplitList(search) {
		if dir == "" {
			dir = "."
		}
		paths = append(paths, dir+"/"+name)
	}
	return paths
}
