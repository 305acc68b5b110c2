//go:build unix

package platform

import (
	"errors"
	"os"
	"syscall"
)

// Lock waits for an exclusive advisory lock on the file. Closing f releases it.
func Lock(f *os.File) error { return flock(f, syscall.LOCK_EX) }

// TryLock is Lock, but returns ErrLocked instead of waiting.
func TryLock(f *os.File) error { return flock(f, syscall.LOCK_EX|syscall.LOCK_NB) }

// IsLocked reports whether another process holds the lock, and is true if it can't tell. It takes a shared
// lock, so close f soon.
func IsLocked(f *os.File) bool { return flock(f, syscall.LOCK_SH|syscall.LOCK_NB) != nil }

// Unlock ends the lock, even if a child that is being started shares the file.
func Unlock(f *os.File) { _ = flock(f, syscall.LOCK_UN) }

func flock(f *os.File, how int) error {
	for {
		switch err := syscall.Flock(int(f.Fd()), how); {
		case errors.Is(err, syscall.EWOULDBLOCK):
			return ErrLocked
		case !errors.Is(err, syscall.EINTR):
			return err
		}
	}
}
