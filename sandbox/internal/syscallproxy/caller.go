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

// A caller is a thread that is waiting in an intercepted system call. Thread IDs are reused,
// so whatever is read through its ID can be trusted only if isPending is true afterwards.
type caller struct {
	*seccomp.Notification
	listener seccomp.Listener
}

func (c caller) int(arg int) int { return int(int32(c.Args[arg])) }
func (c caller) isPending() bool { return c.listener.IsPending(c.Notification) }

func (c caller) proc(name string) string { return "/proc/" + strconv.Itoa(int(c.Thread)) + "/" + name }

func (c caller) bytes(arg, size int) ([]byte, error) {
	return execwatch.ReadBytes(int(c.Thread), c.Args[arg], size)
}

func (c caller) text(arg int) (string, error) { return execwatch.ReadPath(int(c.Thread), c.Args[arg]) }

// number reads the value of key from a file in the thread's /proc directory.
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

// A pathFD is a descriptor opened with O_PATH. It refers to one file even if that is renamed,
// so the file that was checked is the file that is used.
type pathFD int

func (p pathFD) close()       { unix.Close(int(p)) }
func (p pathFD) link() string { return "/proc/self/fd/" + strconv.Itoa(int(p)) }

func (p pathFD) path() string {
	path, _ := os.Readlink(p.link())
	return path
}

// descriptor opens the file that the caller has open as fd.
func (c caller) descriptor(fd int) (pathFD, error) {
	name := "fd/" + strconv.Itoa(fd)
	if fd == unix.AT_FDCWD {
		name = "cwd"
	}
	found, err := unix.Open(c.proc(name), unix.O_PATH|unix.O_CLOEXEC, 0)
	if errors.Is(err, unix.ENOENT) {
		err = unix.EBADF
	}
	return pathFD(found), err
}

// find follows a path from the caller's descriptor dir.
func (c caller) find(dir int, path string, follow bool) (pathFD, error) {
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
	from := pathFD(unix.AT_FDCWD)
	if !strings.HasPrefix(path, "/") {
		var err error
		if from, err = c.descriptor(dir); err != nil {
			return -1, err
		}
		defer from.close()
	}
	found, err := unix.Openat2(int(from), path, &how)
	return pathFD(found), err
}

// ownDescriptor splits a path such as /proc/self/fd/3/name, which glibc's lchmod uses, into the descriptor and the rest.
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

// openTerminal carries out TIOCGPTPEER, which opens the other end of a pseudo-terminal. /dev/pts
// can't be granted, because Landlock can't tell the caller's terminals from the user's others.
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
	// A terminal's number can't be reused while it is open. So if the caller still has that number, fd is the caller's terminal.
	if again, err := index(); err != nil || again != n {
		return unix.EIO
	}
	if err := c.listener.Return(c.Notification, fd, c.int(2)&unix.O_CLOEXEC); err != nil {
		return err
	}
	return errAnswered
}
