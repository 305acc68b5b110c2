// Package platform has one form of each thing that Linux, macOS and Windows do differently.
// On Linux each is the plain system call.
//
// syscall.O_NONBLOCK and syscall.O_NOCTTY need no help: Windows ignores them.
package platform

import "errors"

// ErrLocked is what TryLock returns if another has the lock.
var ErrLocked = errors.New("the file is locked")
