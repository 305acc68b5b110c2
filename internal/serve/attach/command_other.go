//go:build unix && !linux

package attach

import "syscall"

// tiedToParent sets nothing, because only Linux can kill a child when its parent exits.
func tiedToParent() *syscall.SysProcAttr { return new(syscall.SysProcAttr) }
