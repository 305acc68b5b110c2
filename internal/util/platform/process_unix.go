//go:build unix

package platform

import (
	"os/exec"
	"os/signal"
	"syscall"
)

// Detach keeps the command from the terminal and its signals.
func Detach(cmd *exec.Cmd) { attributes(cmd).Setsid = true }

// IgnoreBackgroundReads makes a read of the terminal fail in a background job, which it would otherwise stop.
func IgnoreBackgroundReads() { signal.Ignore(syscall.SIGTTIN) }

// DetachTree is Detach for a command with a context, whose end then kills the command's children too.
func DetachTree(cmd *exec.Cmd) {
	Detach(cmd)
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
}
