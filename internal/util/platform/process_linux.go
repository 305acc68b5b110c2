package platform

import (
	"os/exec"
	"runtime"
	"syscall"
)

// RunTied is cmd.Run for a command that is killed if this process dies first.
func RunTied(cmd *exec.Cmd) error {
	attributes(cmd).Pdeathsig = syscall.SIGKILL
	// The kernel sends the signal when the starting thread ends, so that thread must stay.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	return cmd.Run()
}
