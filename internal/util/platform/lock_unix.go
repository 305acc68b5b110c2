//go:build unix

package platform

import (
	"errors"
	"os"
	"syscall"
)

// Lock waits until it has the file's lock, which hinders no reader or writer and ends when f is closed.
func Lock(f *os.File) error { return flock(f, syscall.LOCK_EX) }

// TryLock is Lock, but returns ErrLocked instead of waiting.
func TryLock(f *os.File) error { return flock(f, syscall.LOCK_EX|syscall.LOCK_NB) }

// IsLocked reports whether another has the lock, or may have. Close f soon: until then nobody can take it.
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
