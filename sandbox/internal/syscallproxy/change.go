//go:build linux

package syscallproxy

import (
	"encoding/binary"
	"maps"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/util/fspath"
)

// maxAttribute is the kernel's maximum size for the value of an extended attribute.
const maxAttribute = 64 << 10

// A naming is how a call's first arguments name its file.
type naming uint8

const (
	byPath     naming = iota
	byLinkPath        // the last link is not followed
	byDescriptor
	byDirAndPath
)

// A change describes a system call that alters a file in a way that Landlock does not check,
// such as chmod.
type change struct {
	naming naming
	flags  int // the argument with AT_ flags, or 0
	// read parses the remaining arguments, from index first on, and returns a function that makes the change.
	read func(c caller, first int) (apply func(path string) error, err error)
}

func changes() map[uint32]change {
	table := map[uint32]change{
		unix.SYS_FCHMOD:       {byDescriptor, 0, readMode},
		unix.SYS_FCHMODAT:     {byDirAndPath, 0, readMode},
		unix.SYS_FCHMODAT2:    {byDirAndPath, 3, readMode},
		unix.SYS_FCHOWN:       {byDescriptor, 0, readOwner},
		unix.SYS_FCHOWNAT:     {byDirAndPath, 4, readOwner},
		unix.SYS_UTIMENSAT:    {byDirAndPath, 3, readTimes(1)},
		unix.SYS_SETXATTR:     {byPath, 0, readAttribute},
		unix.SYS_LSETXATTR:    {byLinkPath, 0, readAttribute},
		unix.SYS_FSETXATTR:    {byDescriptor, 0, readAttribute},
		unix.SYS_REMOVEXATTR:  {byPath, 0, readRemoval},
		unix.SYS_LREMOVEXATTR: {byLinkPath, 0, readRemoval},
		unix.SYS_FREMOVEXATTR: {byDescriptor, 0, readRemoval},
		unix.SYS_TRUNCATE:     {byPath, 0, readLength},
	}
	maps.Copy(table, oldChanges())
	return table
}

// change carries out the call if its file is in a directory that the command may write to.
func (p *Proxy) change(c caller, ch change) error {
	file, first, err := ch.file(c)
	if err != nil {
		return err
	}
	defer file.close()
	apply, err := ch.read(c, first)
	if err != nil {
		return err
	}
	if !p.mayChange(file) || !c.isPending() {
		return unix.EPERM
	}
	return apply(file.link())
}

// mayChange judges a deleted file by its last path, since the host may still be using a
// file that the command holds only with O_PATH. An anonymous file in memory is always allowed.
func (p *Proxy) mayChange(file pathFD) bool {
	var stat unix.Stat_t
	path := file.path()
	return fspath.WithinAny(path, p.Writable) ||
		strings.HasPrefix(path, "/memfd:") && unix.Fstat(int(file), &stat) == nil && stat.Nlink == 0
}

// file opens the file that the call refers to, and returns how many arguments identify it.
func (ch change) file(c caller) (file pathFD, args int, err error) {
	dir, flags := unix.AT_FDCWD, 0
	if ch.flags != 0 {
		flags = c.int(ch.flags)
	}
	if args = 1; ch.naming == byDirAndPath {
		dir, args = c.int(0), 2
	}
	switch {
	case flags&^(unix.AT_SYMLINK_NOFOLLOW|unix.AT_EMPTY_PATH) != 0:
		return -1, 0, unix.EINVAL
	case ch.naming == byDescriptor && c.int(0) < 0:
		return -1, 0, unix.EBADF
	case ch.naming == byDescriptor, dir >= 0 && c.Args[1] == 0: // futimens has no path
		file, err = c.descriptor(c.int(0))
		return file, args, err
	}
	path, err := c.text(args - 1)
	switch {
	case err != nil:
	case path == "" && flags&unix.AT_EMPTY_PATH != 0:
		file, err = c.descriptor(dir)
	default:
		file, err = c.find(dir, path, ch.naming != byLinkPath && flags&unix.AT_SYMLINK_NOFOLLOW == 0)
	}
	return file, args, err
}

func readMode(c caller, first int) (func(string) error, error) {
	return func(path string) error { return unix.Chmod(path, uint32(c.Args[first])) }, nil
}

func readOwner(c caller, first int) (func(string) error, error) {
	return func(path string) error { return unix.Chown(path, c.int(first), c.int(first+1)) }, nil
}

func readLength(c caller, first int) (func(string) error, error) {
	return func(path string) error { return unix.Truncate(path, int64(c.Args[first])) }, nil
}

// readTimes returns a parser for a pair of times whose fractions are in units of so many
// nanoseconds. If unit is 0, the times are whole seconds.
func readTimes(unit int64) func(caller, int) (func(string) error, error) {
	return func(c caller, first int) (func(string) error, error) {
		var times []unix.Timespec // with none, it is now
		if size := 16; c.Args[first] != 0 {
			if unit == 0 {
				size = 8
			}
			data, err := c.bytes(first, 2*size)
			if err != nil {
				return nil, err
			}
			for _, t := range [][]byte{data[:size], data[size:]} {
				times = append(times, unix.Timespec{
					Sec: int64(binary.NativeEndian.Uint64(t)), Nsec: int64(binary.NativeEndian.Uint64(t[size-8:])) * unit,
				})
			}
		}
		return func(path string) error { return unix.UtimesNanoAt(unix.AT_FDCWD, path, times, 0) }, nil
	}
}

func readAttribute(c caller, first int) (func(string) error, error) {
	name, err := c.text(first)
	if err != nil {
		return nil, err
	} else if c.Args[first+2] > maxAttribute {
		return nil, unix.E2BIG
	}
	value, err := c.bytes(first+1, c.int(first+2))
	return func(path string) error { return unix.Setxattr(path, name, value, c.int(first+3)) }, err
}

func readRemoval(c caller, first int) (func(string) error, error) {
	name, err := c.text(first)
	return func(path string) error { return unix.Removexattr(path, name) }, err
}
