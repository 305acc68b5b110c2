//go:build linux

package syscallproxy

import (
	"errors"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/sandbox/internal/execwatch"
	"github.com/postern/postern/sandbox/internal/seccomp"
)

// A caller is a thread that waits in a call. What is read by its id counts only if it still waits afterwards.
type caller struct {
	*seccomp.Call
	listener seccomp.Listener
}

func (c caller) int(arg int) int { return int(int32(c.Args[arg])) }
func (c caller) waits() bool     { return c.listener.Waits(c.Call) }

func (c caller) proc(name string) string { return "/proc/" + strconv.Itoa(int(c.Thread)) + "/" + name }

func (c caller) bytes(arg, size int) ([]byte, error) {
	return execwatch.ReadBytes(int(c.Thread), c.Args[arg], size)
}

func (c caller) text(arg int) (string, error) { return execwatch.ReadPath(int(c.Thread), c.Args[arg]) }

// number reads a line of a file in the thread's /proc.
func (c caller) number(file, key string, base int) (int, error) {
	text, err := os.ReadFile(c.proc(file))
	if err != nil {
		return 0, unix.EBADF
	}
	for line := range strings.Lines(string(text)) {
		if value, ok := strings.CutPrefix(line, key+":"); ok {
			n, err := strconv.ParseInt(strings.TrimSpace(value), base, 0)
			return int(n), err
		}
	}
	return 0, unix.ENOTTY
}

func (c caller) process() (int, error) { return c.number("status", "Tgid", 10) }

func (c caller) fdInfo(fd int, key string, base int) (int, error) {
	return c.number("fdinfo/"+strconv.Itoa(fd), key, base)
}

// A place is a file that is held with O_PATH, so that it stays the same from its check to its use.
type place int

func (p place) close()       { unix.Close(int(p)) }
func (p place) link() string { return "/proc/self/fd/" + strconv.Itoa(int(p)) }

func (p place) path() string {
	path, _ := os.Readlink(p.link())
	return path
}

// descriptor finds what the caller has open as fd.
func (c caller) descriptor(fd int) (place, error) {
	name := "fd/" + strconv.Itoa(fd)
	if fd == unix.AT_FDCWD {
		name = "cwd"
	}
	found, err := unix.Open(c.proc(name), unix.O_PATH|unix.O_CLOEXEC, 0)
	if errors.Is(err, unix.ENOENT) {
		err = unix.EBADF
	}
	return place(found), err
}

// find follows a path from the caller's descriptor dir.
func (c caller) find(dir int, path string, follow bool) (place, error) {
	if fd, rest, ok := ownDescriptor(path); ok && rest != "" {
		dir, path = fd, "."+rest
	} else if ok && follow {
		return c.descriptor(fd)
	}
	// Any other link in /proc would lead to the files of this process, and not the caller's.
	how := unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_MAGICLINKS}
	if !follow {
		how.Flags |= unix.O_NOFOLLOW
	}
	from := place(unix.AT_FDCWD)
	if !strings.HasPrefix(path, "/") {
		var err error
		if from, err = c.descriptor(dir); err != nil {
			return -1, err
		}
		defer from.close()
	}
	found, err := unix.Openat2(int(from), path, &how)
	return place(found), err
}

// ownDescriptor splits a path that begins at one of its user's descriptors, as in glibc's lchmod.
func ownDescriptor(path string) (fd int, rest string, ok bool) {
	for _, prefix := range []string{"/proc/self/fd/", "/proc/thread-self/fd/", "/dev/fd/"} {
		if after, found := strings.CutPrefix(path, prefix); found {
			number, _, _ := strings.Cut(after, "/")
			n, err := strconv.ParseUint(number, 10, 31)
			return int(n), after[len(number):], err == nil
		}
	}
	return 0, "", false
}

// openTerminal answers TIOCGPTPEER. Landlock can't tell the caller's pseudo-terminals from the user's others.
func openTerminal(c caller) error {
	index := func() (int, error) { return c.fdInfo(c.int(0), "tty-index", 10) }
	n, err := index()
	if err != nil {
		return err
	}
	flags := c.int(2) & (unix.O_ACCMODE | unix.O_NONBLOCK)
	fd, err := unix.Open("/dev/pts/"+strconv.Itoa(n), flags|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	// While it is open its number can't pass on, so if the caller has that number now, it is the caller's.
	if again, err := index(); err != nil || again != n {
		return unix.EIO
	}
	if err := c.listener.Return(c.Call, fd, c.int(2)&unix.O_CLOEXEC); err != nil {
		return err
	}
	return errAnswered
}
