package platform

import "os/exec"

// RunTied is cmd.Run. macOS has no way to end a command when this process is killed.
func RunTied(cmd *exec.Cmd) error { return cmd.Run() }
