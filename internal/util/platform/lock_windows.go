package platform

import (
	"errors"
	"math"
	"os"

	"golang.org/x/sys/windows"
)

// Lock waits for an exclusive advisory lock on the file. Closing f releases it.
func Lock(f *os.File) error { return lock(f, windows.LOCKFILE_EXCLUSIVE_LOCK) }

// TryLock is Lock, but returns ErrLocked instead of waiting.
func TryLock(f *os.File) error {
	return lock(f, windows.LOCKFILE_EXCLUSIVE_LOCK|windows.LOCKFILE_FAIL_IMMEDIATELY)
}

// IsLocked reports whether another process holds the lock, and is true if it can't tell. It takes a shared
// lock, so close f soon.
func IsLocked(f *os.File) bool { return lock(f, windows.LOCKFILE_FAIL_IMMEDIATELY) != nil }

// Unlock ends the lock.
func Unlock(f *os.File) { _ = windows.UnlockFileEx(windows.Handle(f.Fd()), 0, 1, 0, lockedByte()) }

// lockedByte lies far beyond any file's end, since nobody else can read a byte that is locked.
func lockedByte() *windows.Overlapped { return &windows.Overlapped{OffsetHigh: math.MaxInt32} }

func lock(f *os.File, flags uint32) error {
	err := windows.LockFileEx(windows.Handle(f.Fd()), flags, 0, 1, 0, lockedByte())
	if errors.Is(err, windows.ERROR_LOCK_VIOLATION) {
		return ErrLocked
	}
	return err
}
