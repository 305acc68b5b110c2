//go:build linux

// Package initproc starts a sandbox's init process in new namespaces.
//
// It imports almost nothing, so that it can be used before the rest of the
// program is initialised: Go does that for a package as soon as its imports are.
package initproc

import (
	"runtime"
	"syscall"
)

const (
	// Name is the process's whole command line.
	Name = "postern-init"
	// KeeperName begins that of the process which starts an init with no namespaces.
	KeeperName = "postern-keeper"
	// ControlFD is its end of the socket pair.
	ControlFD = 3
)

// From linux/capability.h.
const capDACOverride, capDACReadSearch, capSetPCap, capNetBindService, capNetAdmin, capSysAdmin = 1, 2, 8, 10, 12, 21

// A Process is this program, started again as process 1.
type Process struct {
	Control int             // the owner's end of the socket pair
	Started <-chan struct{} // closed once PID and Err are set
	PID     int
	Err     error

	release chan struct{}
}

var (
	standard = [3]uintptr{0, 1, 2}
	early    = make(chan *Process, 1)
)

// StartEarly starts the process that the next Start on the standard streams
// returns. If nobody asks for it, it ends with this one.
func StartEarly() {
	if p, err := Start(standard); err == nil {
		early <- p
	}
}

// Start returns without waiting for the kernel.
func Start(streams [3]uintptr) (*Process, error) {
	if streams == standard {
		select {
		case p := <-early:
			return p, nil
		default:
		}
	}
	return start(func(control int) (int, error) { return spawn(streams, control) })
}

// StartKeeper makes no namespace. The keeper outlives this process, to end the sandbox and remove dir.
func StartKeeper(streams [3]uintptr, dir string) (*Process, error) {
	return start(func(control int) (int, error) {
		return syscall.ForkExec("/proc/self/exe", []string{KeeperName, dir}, attributes(streams, control, nil))
	})
}

func start(spawn func(control int) (int, error)) (*Process, error) {
	pair, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	started := make(chan struct{})
	p := &Process{Control: pair[0], Started: started, release: make(chan struct{})}
	// The kernel kills init when the thread that started it ends, so this keeps a thread to itself.
	go func() {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		p.PID, p.Err = spawn(pair[1])
		_ = syscall.Close(pair[1])
		if close(started); p.Err == nil {
			p.reap()
		}
	}()
	return p, nil
}

func spawn(streams [3]uintptr, control int) (int, error) {
	uid, gid := syscall.Geteuid(), syscall.Getegid()
	return syscall.ForkExec("/proc/self/exe", []string{Name}, attributes(streams, control, &syscall.SysProcAttr{
		Cloneflags: syscall.CLONE_NEWUSER | syscall.CLONE_NEWNS | syscall.CLONE_NEWPID | syscall.CLONE_NEWNET |
			syscall.CLONE_NEWIPC | syscall.CLONE_NEWUTS | syscall.CLONE_NEWCGROUP,
		UidMappings: []syscall.SysProcIDMap{{ContainerID: uid, HostID: uid, Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{ContainerID: gid, HostID: gid, Size: 1}},
		// An overlay works with its mounter's rights, in a directory of mode 0.
		AmbientCaps: []uintptr{capSysAdmin, capNetAdmin, capNetBindService, capSetPCap, capDACReadSearch, capDACOverride},
		Pdeathsig:   syscall.SIGKILL,
	}))
}

func attributes(streams [3]uintptr, control int, sys *syscall.SysProcAttr) *syscall.ProcAttr {
	return &syscall.ProcAttr{
		Dir:   "/",
		Env:   []string{"GOMAXPROCS=2"},
		Files: []uintptr{streams[0], streams[1], streams[2], ControlFD: uintptr(control)},
		Sys:   sys,
	}
}

// Release lets the process be reaped. Until then its id can't pass to another.
func (p *Process) Release() { close(p.release) }

func (p *Process) reap() {
	<-p.release
	for {
		if _, err := syscall.Wait4(p.PID, nil, 0, nil); err != syscall.EINTR { //nolint:errorlint // a bare errno
			return
		}
	}
}
