//go:build linux

// Package lockdown permanently takes rights away from the calling thread and from the
// processes that it starts. The thread must stay locked to its goroutine.
//
// It drops capabilities, which are the separate parts of root's power, and it applies
// Landlock, a kernel feature with which a process restricts its own access to files.
package lockdown

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"
)

// secureBits are SECBIT_NOROOT and SECBIT_NO_CAP_AMBIENT_RAISE, and the bits that lock
// them. With them, not even user 0 regains capabilities by running a program.
const secureBits = 0b11000011

// DropPrivileges gives up every capability, and every way to regain one. It needs CAP_SETPCAP.
func DropPrivileges() error {
	if err := unix.Prctl(unix.PR_SET_SECUREBITS, secureBits, 0, 0, 0); err != nil {
		return fmt.Errorf("set securebits: %w", err)
	}
	// The kernel may know capabilities that this program doesn't.
	for c := uintptr(0); ; c++ {
		if err := unix.Prctl(unix.PR_CAPBSET_DROP, c, 0, 0, 0); errors.Is(err, unix.EINVAL) && c > 0 {
			break
		} else if err != nil {
			return fmt.Errorf("drop capability %d: %w", c, err)
		}
	}
	return DropCapabilities()
}

// DropHeldPrivileges calls DropPrivileges if the thread has the capability for that, and
// otherwise DropCapabilities.
func DropHeldPrivileges() error {
	var has [2]unix.CapUserData
	if err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &has[0]); err != nil {
		return fmt.Errorf("read capabilities: %w", err)
	} else if has[0].Effective&(1<<unix.CAP_SETPCAP) != 0 {
		return DropPrivileges()
	}
	return DropCapabilities()
}

// DropCapabilities gives up the thread's current capabilities. It also sets no_new_privs,
// so that running a setuid program brings none back.
func DropCapabilities() error {
	// With nothing permitted or inheritable, the ambient set empties too.
	var none [2]unix.CapUserData
	if err := unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &none[0]); err != nil {
		return fmt.Errorf("clear capabilities: %w", err)
	}
	return unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
}
