package attach

import "syscall"

// tiedToParent ends the command if attach is killed, as it would have no network.
func tiedToParent() *syscall.SysProcAttr { return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} }
