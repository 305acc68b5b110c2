//go:build unix

package browser

import (
	"os/exec"
	"syscall"
)

// startApart keeps the terminal's Ctrl-C from the browser, which is ended in good order instead.
func startApart(cmd *exec.Cmd) error {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	return cmd.Start()
}

func killAll(cmd *exec.Cmd) { _ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
