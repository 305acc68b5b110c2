//go:build unix && !linux

package attach

import "syscall"

// tiedToParent can tie nothing: only Linux ends a child with its parent.
func tiedToParent() *syscall.SysProcAttr { return new(syscall.SysProcAttr) }
