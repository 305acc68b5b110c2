//go:build unix

package platform

import (
	"os/exec"
	"os/signal"
	"syscall"
)

// Detach makes cmd start with no controlling terminal, so that it gets none of the terminal's input or
// signals.
func Detach(cmd *exec.Cmd) { attributes(cmd).Setsid = true }

// IgnoreBackgroundReads makes a read of the terminal fail in a background job, which it would otherwise stop.
func IgnoreBackgroundReads() { signal.Ignore(syscall.SIGTTIN) }

// DetachTree is Detach for a command with a context. When the context ends, the command's children are killed
// too.
func DetachTree(cmd *exec.Cmd) {
	Detach(cmd)
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
}
