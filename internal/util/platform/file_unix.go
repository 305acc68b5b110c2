//go:build unix

package platform

import (
	"errors"
	"io/fs"
	"net"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// NoFollow is a flag of OpenFile that refuses a link as the last name of the path.
const NoFollow = syscall.O_NOFOLLOW

// Directory is a flag of OpenFile that refuses anything else, and so never waits on a FIFO.
const Directory = syscall.O_DIRECTORY

// OpenFile is os.OpenFile for a file that may be renamed or removed while it is open.
// If it makes a file whose mode gives others nothing, they get nothing on any system.
func OpenFile(path string, flag int, mode fs.FileMode) (*os.File, error) {
	return os.OpenFile(path, flag, mode)
}

// Chmod is f.Chmod. If the mode gives others nothing, they get nothing on any system.
func Chmod(f *os.File, mode fs.FileMode) error { return f.Chmod(mode) }

// CanRead reports whether path exists and this user can read it.
func CanRead(path string) bool { return unix.Access(path, unix.R_OK) == nil }

// OpenToOthers reports whether other users can read or write the file, and returns a command that would stop
// that.
func OpenToOthers(path string) (remedy string, open bool) {
	info, err := os.Stat(path)
	return "chmod 600 " + path, err == nil && info.Mode()&0o077 != 0
}

// MakePrivate makes a file or socket accessible only to its owner.
func MakePrivate(path string) error { return os.Chmod(path, 0o600) }

// MkdirPrivate creates dir and any missing parents, accessible only to their owner.
func MkdirPrivate(dir string) error { return os.MkdirAll(dir, 0o700) }

// Rename replaces to, even if it is being read.
func Rename(from, to string) error { return os.Rename(from, to) }

// SyncDir returns when the changes to dir's entries would survive a power cut.
func SyncDir(dir string) error {
	f, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer f.Close()
	// Some network and FUSE filesystems can't sync a directory.
	if err := f.Sync(); !errors.Is(err, syscall.EINVAL) && !errors.Is(err, errors.ErrUnsupported) {
		return err
	}
	return nil
}

// ListenUnix makes a socket that has its mode from the start. It changes the umask for a moment.
func ListenUnix(path string, mode fs.FileMode) (net.Listener, error) {
	defer syscall.Umask(syscall.Umask(int(0o777 &^ mode)))
	return net.Listen("unix", path)
}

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

// StampOf returns the Stamp of a file, following links. A missing file has the zero Stamp.
func StampOf(path string) (Stamp, error) { return stamp(path, unix.Stat) }

// StampOfLink is StampOf without following a final link.
func StampOfLink(path string) (Stamp, error) { return stamp(path, unix.Lstat) }

func stamp(path string, stat func(string, *unix.Stat_t) error) (Stamp, error) {
	var s unix.Stat_t
	err := stat(path, &s)
	return Stamp{s.Ino, s.Size, s.Mtim.Nano(), s.Ctim.Nano()}, err
}
