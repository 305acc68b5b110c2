package platform

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"net"
	"os"
	"path/filepath"
	"strings"
	"time"
	"unsafe"

	"golang.org/x/sys/windows"
)

// NoFollow is a flag of OpenFile that refuses a link as the last name of the path.
const NoFollow = windows.FILE_FLAG_OPEN_REPARSE_POINT

// Directory is no flag here, where no open waits. Listing anything else fails.
const Directory = 0

const shareAll = windows.FILE_SHARE_READ | windows.FILE_SHARE_WRITE | windows.FILE_SHARE_DELETE

func isPrivate(mode fs.FileMode) bool { return mode&0o077 == 0 }

// OpenFile is os.OpenFile for a file that may be renamed or removed while it is open.
// If it makes a file whose mode gives others nothing, they get nothing on any system.
func OpenFile(path string, flag int, mode fs.FileMode) (*os.File, error) {
	h, err := open(path, flag, mode)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	f := os.NewFile(uintptr(h), path)
	if flag&NoFollow != 0 {
		if info, err := f.Stat(); err != nil || info.Mode()&(fs.ModeSymlink|fs.ModeIrregular) != 0 {
			f.Close()
			return nil, &fs.PathError{Op: "open", Path: path, Err: errors.New("it is a link")}
		}
	}
	if flag&os.O_TRUNC != 0 {
		if err := f.Truncate(0); err != nil {
			f.Close()
			return nil, err
		}
	}
	return f, nil
}

func open(path string, flag int, mode fs.FileMode) (windows.Handle, error) {
	name, err := windows.UTF16PtrFromString(path)
	if err != nil {
		return 0, err
	}
	access, attributes := uint32(0), uint32(flag&NoFollow)
	if flag&os.O_WRONLY == 0 {
		access = windows.FILE_GENERIC_READ
	}
	switch {
	case flag&(os.O_WRONLY|os.O_RDWR) == 0:
		attributes |= windows.FILE_FLAG_BACKUP_SEMANTICS // it may be a directory
	case flag&os.O_APPEND != 0 && flag&os.O_TRUNC == 0:
		access |= windows.FILE_GENERIC_WRITE &^ windows.FILE_WRITE_DATA
	default:
		access |= windows.FILE_GENERIC_WRITE
	}
	if flag&os.O_CREATE == 0 {
		return windows.CreateFile(name, access, shareAll, nil, windows.OPEN_EXISTING, attributes, 0)
	}
	var security *windows.SecurityAttributes
	if isPrivate(mode) {
		if security, err = private(""); err != nil {
			return 0, err
		}
	}
	if flag&os.O_EXCL != 0 {
		return windows.CreateFile(name, access, shareAll, security, windows.CREATE_NEW, attributes|NoFollow, 0)
	}
	return windows.CreateFile(name, access, shareAll, security, windows.OPEN_ALWAYS, attributes, 0)
}

// private returns an access list for this user, the system and administrators, with nothing inherited.
func private(inheritance string) (*windows.SecurityAttributes, error) {
	user, err := windows.GetCurrentProcessToken().GetTokenUser()
	if err != nil {
		return nil, err
	}
	d, err := windows.SecurityDescriptorFromString(fmt.Sprintf("D:P(A;%s;FA;;;%s)(A;%[1]s;FA;;;SY)(A;%[1]s;FA;;;BA)", inheritance, user.User.Sid))
	return &windows.SecurityAttributes{Length: uint32(unsafe.Sizeof(windows.SecurityAttributes{})), SecurityDescriptor: d}, err
}

// Chmod is f.Chmod. If the mode gives others nothing, they get nothing on any system.
func Chmod(f *os.File, mode fs.FileMode) error {
	if !isPrivate(mode) {
		return nil // the directory decides
	}
	return MakePrivate(f.Name())
}

// CanRead reports whether path exists and this user can read it.
func CanRead(path string) bool {
	f, err := OpenFile(path, os.O_RDONLY, 0)
	return err == nil && f.Close() == nil
}

// MakePrivate makes a file or socket accessible only to its owner.
func MakePrivate(path string) error {
	if err := setPrivate(path); err != nil {
		return &fs.PathError{Op: "close to other users", Path: path, Err: err}
	}
	return nil
}

func setPrivate(path string) error {
	security, err := private("")
	if err != nil {
		return err
	}
	name, err := windows.UTF16PtrFromString(path)
	if err != nil {
		return err
	}
	// A socket is a reparse point that can't be followed.
	flags := uint32(0)
	if info, err := os.Lstat(path); err == nil && info.Mode()&fs.ModeSocket != 0 {
		flags = NoFollow
	}
	h, err := windows.CreateFile(name, windows.READ_CONTROL|windows.WRITE_DAC, shareAll, nil, windows.OPEN_EXISTING, flags, 0)
	if err != nil {
		return err
	}
	defer windows.CloseHandle(h)
	return windows.SetKernelObjectSecurity(h, windows.DACL_SECURITY_INFORMATION|windows.PROTECTED_DACL_SECURITY_INFORMATION, security.SecurityDescriptor)
}

// MkdirPrivate creates dir and any missing parents, accessible only to their owner.
func MkdirPrivate(dir string) error {
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) || dir == filepath.Dir(dir) {
		return os.MkdirAll(dir, 0o700)
	}
	if err := MkdirPrivate(filepath.Dir(dir)); err != nil {
		return err
	}
	security, err := private("OICI") // what is made in it gets the same
	if err != nil {
		return err
	}
	name, err := windows.UTF16PtrFromString(dir)
	if err == nil {
		err = windows.CreateDirectory(name, security)
	}
	if err != nil && !errors.Is(err, fs.ErrExist) {
		return &fs.PathError{Op: "mkdir", Path: dir, Err: err}
	}
	return nil
}

// Rename replaces to, even if it is being read: it waits up to two seconds for the reader.
func Rename(from, to string) error {
	for began := time.Now(); ; time.Sleep(10 * time.Millisecond) {
		err := move(from, to)
		if err == nil {
			return nil
		}
		inUse := errors.Is(err, windows.ERROR_ACCESS_DENIED) || errors.Is(err, windows.ERROR_SHARING_VIOLATION)
		if !inUse || time.Since(began) > 2*time.Second {
			return &os.LinkError{Op: "rename", Old: from, New: to, Err: err}
		}
	}
}

func move(from, to string) error {
	old, err := windows.UTF16PtrFromString(from)
	if err != nil {
		return err
	}
	name, err := windows.UTF16PtrFromString(to)
	if err != nil {
		return err
	}
	return windows.MoveFileEx(old, name, windows.MOVEFILE_REPLACE_EXISTING|windows.MOVEFILE_WRITE_THROUGH)
}

// SyncDir has nothing to do: Windows syncs no directory, and Rename writes through.
func SyncDir(string) error { return nil }

// ListenUnix makes a socket for this user alone. Windows has no group to share it with.
func ListenUnix(path string, mode fs.FileMode) (net.Listener, error) {
	if !isPrivate(mode) {
		return nil, fmt.Errorf("%s: on Windows a socket is for its owner alone; listen on a TCP port instead", path)
	}
	l, err := net.Listen("unix", path)
	if err != nil {
		return nil, err
	}
	if err := MakePrivate(path); err != nil {
		l.Close()
		return nil, err
	}
	return l, nil
}

// PathOf returns the path of an open file, or "".
func PathOf(f *os.File) string {
	buf := make([]uint16, windows.MAX_LONG_PATH)
	if _, err := windows.GetFinalPathNameByHandle(windows.Handle(f.Fd()), &buf[0], uint32(len(buf)), 0); err != nil {
		return ""
	}
	path := windows.UTF16ToString(buf)
	if share, ok := strings.CutPrefix(path, `\\?\UNC\`); ok {
		return `\\` + share
	}
	return strings.TrimPrefix(path, `\\?\`)
}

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

// StampOf returns the Stamp of a file, following links. A missing file has the zero Stamp.
func StampOf(path string) (Stamp, error) { return stamp(path, 0) }

// StampOfLink is StampOf without following a final link.
func StampOfLink(path string) (Stamp, error) { return stamp(path, NoFollow) }

// basicInfo is FILE_BASIC_INFO.
type basicInfo struct {
	created, accessed, written, changed int64
	_                                   [2]uint32
}

func stamp(path string, flags uint32) (Stamp, error) {
	name, err := windows.UTF16PtrFromString(path)
	if err != nil {
		return Stamp{}, err
	}
	h, err := windows.CreateFile(name, windows.FILE_READ_ATTRIBUTES, shareAll, nil, windows.OPEN_EXISTING, flags|windows.FILE_FLAG_BACKUP_SEMANTICS, 0)
	if err != nil {
		return Stamp{}, err
	}
	defer windows.CloseHandle(h)
	var file windows.ByHandleFileInformation
	if err := windows.GetFileInformationByHandle(h, &file); err != nil {
		return Stamp{}, err
	}
	var times basicInfo
	if err := windows.GetFileInformationByHandleEx(h, windows.FileBasicInfo, (*byte)(unsafe.Pointer(&times)), uint32(unsafe.Sizeof(times))); err != nil {
		return Stamp{}, err
	}
	changed := max(times.changed, times.written) // FAT keeps no time of change
	return Stamp{
		Inode:    uint64(file.FileIndexHigh)<<32 | uint64(file.FileIndexLow),
		Size:     int64(file.FileSizeHigh)<<32 | int64(file.FileSizeLow),
		Modified: file.LastWriteTime.Nanoseconds(),
		Changed:  (&windows.Filetime{LowDateTime: uint32(changed), HighDateTime: uint32(changed >> 32)}).Nanoseconds(),
	}, nil
}
