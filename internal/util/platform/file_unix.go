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
