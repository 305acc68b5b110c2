package platform

import (
	"os/exec"
	"runtime"
	"syscall"
)

// RunTied is cmd.Run for a command that is killed if this process dies first.
func RunTied(cmd *exec.Cmd) error {
	attributes(cmd).Pdeathsig = syscall.SIGKILL
	// The kernel goes by the thread that started it.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	return cmd.Run()
}
