//go:build unix

package browser

import (
	"os/exec"
	"syscall"
)

// startApart starts cmd in a new session, so that Ctrl-C reaches only postern, which then stops the browser in an
// orderly way.
func startApart(cmd *exec.Cmd) error {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	return cmd.Start()
}

func killAll(cmd *exec.Cmd) { _ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
