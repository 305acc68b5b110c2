//go:build linux

package execwatch

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// maxLinks is the most symbolic links that the kernel follows in one path.
const maxLinks = 40

// A found is the result of following a path as a thread inside the sandbox would.
type found struct {
	fd   int // -1 if the path could not be followed
	stat unix.Stat_t
	// names are the paths of the symbolic links that point to the file, and then its own.
	names []string
	// throughProc is set if the path led through a link in /proc, and guarded if it led through a
	// directory with restricted access. There the thread may have more or fewer rights than this process.
	throughProc, guarded bool
	// err is a failure in this process, such as running out of descriptors, that the exec won't have.
	err error
}

func (f *found) close() {
	if f.fd >= 0 {
		unix.Close(f.fd)
	}
	f.fd = -1
}

// giveUp ends a search. It stores err unless the path itself is at fault.
func (f *found) giveUp(err error) {
	f.close()
	errno, _ := errors.AsType[unix.Errno](err)
	if !slices.Contains([]unix.Errno{unix.ENOENT, unix.ENOTDIR, unix.EACCES, unix.ELOOP, unix.ENAMETOOLONG, unix.EBADF}, errno) {
		f.err = fmt.Errorf("its path can't be followed: %w", err)
	}
}

// moveTo replaces the current file with the result of an open.
func (f *found) moveTo(fd int, err error) error {
	if f.close(); err != nil {
		return err
	}
	f.fd = fd
	return unix.Fstat(fd, &f.stat)
}

// find follows name from the thread's descriptor dir. It returns an error only if the exec is
// certain to fail with it. When in doubt, it returns a result with no file, and the kernel decides.
func (t *thread) find(dir int, name string) (*found, unix.Errno) {
	f := &found{fd: -1}
	var err error
	if path.IsAbs(name) {
		err = f.moveTo(t.open("root"))
	} else {
		err = f.moveTo(t.descriptor(dir))
	}
	if err != nil {
		f.giveUp(err)
		return f, 0
	}
	if name != "" && !f.openPlain(name) {
		err = t.walk(f, name)
	}
	if err == nil && (f.stat.Mode&unix.S_IFMT != unix.S_IFREG || f.stat.Mode&0o111 == 0) {
		err = unix.EACCES
	}
	if err == nil {
		f.names = append(f.names, pathOf(f.fd))
		return f, 0
	}
	f.giveUp(err)
	errno, _ := errors.AsType[unix.Errno](err)
	if f.throughProc || f.guarded && errno != unix.EACCES || !slices.Contains([]unix.Errno{unix.ENOENT, unix.ENOTDIR, unix.EACCES, unix.ELOOP}, errno) {
		return f, 0
	}
	return nil, errno
}

// openPlain follows in one call a path that has no symbolic link, and reports whether it could.
func (f *found) openPlain(name string) bool {
	fd, err := unix.Openat2(f.fd, strings.TrimLeft(name, "/"), &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS | unix.RESOLVE_BENEATH})
	return err == nil && f.moveTo(fd, nil) == nil
}

// walk follows the path one component at a time. Opening it in one call would resolve absolute
// links from this process's root, and /proc/self to this process, instead of the thread's.
func (t *thread) walk(f *found, name string) error {
	steps, links := strings.Split(name, "/"), 0
	for len(steps) > 0 {
		step := steps[0]
		if steps = steps[1:]; step == "" {
			continue
		}
		f.guarded = f.guarded || f.stat.Mode&unix.S_IFMT == unix.S_IFDIR && !searchable(&f.stat)
		target, err := readLink(f.fd, step)
		if errors.Is(err, unix.EINVAL) { // not a symbolic link
			if err := f.moveTo(unix.Openat(f.fd, step, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)); err != nil {
				return err
			}
			continue
		}
		if links++; links > maxLinks {
			return unix.ELOOP
		}
		switch {
		case !inProc(f.fd):
			if err == nil && len(steps) == 0 {
				f.names = append(f.names, path.Join(pathOf(f.fd), step))
			}
		case step == "self", step == "thread-self":
			target, err = t.self(f.fd, step == "thread-self")
			f.throughProc, f.names = true, nil
		default: // the link leads to an open file, whatever its text says
			f.throughProc = true
			target, err = "", t.jump(f, step)
		}
		if err == nil && path.IsAbs(target) {
			err = f.moveTo(t.open("root"))
		}
		if err != nil {
			return err
		}
		steps = append(strings.Split(target, "/"), steps...)
	}
	return nil
}

// jump follows a link in /proc.
func (t *thread) jump(f *found, step string) error {
	fd, err := unix.Openat(f.fd, step, unix.O_PATH|unix.O_CLOEXEC, 0)
	if n, notNumber := strconv.Atoi(step); errors.Is(err, unix.EACCES) && notNumber == nil && n >= 0 {
		// The only links that the thread can follow and this process can't are the thread's own descriptors.
		fd, err = t.descriptor(n)
	}
	return f.moveTo(fd, err)
}

func searchable(dir *unix.Stat_t) bool {
	if int(dir.Uid) == os.Geteuid() {
		return dir.Mode&0o100 != 0
	}
	return dir.Mode&0o011 == 0o011
}

func inProc(fd int) bool {
	var fs unix.Statfs_t
	return unix.Fstatfs(fd, &fs) == nil && fs.Type == unix.PROC_SUPER_MAGIC
}

func readLink(dir int, name string) (string, error) {
	var buf [unix.PathMax]byte
	n, err := unix.Readlinkat(dir, name, buf[:])
	return string(buf[:max(n, 0)]), err
}

// A thread is the one that waits in an exec, seen through the host's /proc.
type thread struct {
	id    int
	known *ids
}

// ids holds the PID of a thread's process on the host and inside the sandbox.
type ids struct {
	outside, inside int
	// process and thread have an ID for each PID namespace below the host's, from the sandbox's inwards.
	process, thread []string
	err             error
}

func (t *thread) proc(name string) string { return "/proc/" + strconv.Itoa(t.id) + "/" + name }

func (t *thread) link(name string) string {
	target, _ := os.Readlink(t.proc(name))
	return target
}

func (t *thread) ids() ids {
	if t.known != nil {
		return *t.known
	}
	status, err := readProc(t.proc("status"))
	t.known = &ids{err: err}
	for line := range strings.Lines(string(status)) {
		switch key, values, _ := strings.Cut(line, ":"); key {
		case "Tgid":
			t.known.outside, _ = strconv.Atoi(strings.TrimSpace(values))
		case "NStgid":
			t.known.process = belowHost(strings.Fields(values))
			t.known.inside, _ = strconv.Atoi(t.known.process[0])
		case "NSpid":
			t.known.thread = belowHost(strings.Fields(values))
		}
	}
	return *t.known
}

// readProc is os.ReadFile in a third of the system calls.
func readProc(path string) ([]byte, error) {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	defer unix.Close(fd)
	for size := 2 << 10; ; size *= 4 {
		text := make([]byte, size)
		if n, err := unix.Pread(fd, text, 0); n < size {
			return text[:max(n, 0)], err
		}
	}
}

// belowHost drops the host's ID from a list, unless the sandbox has no PID namespace and so no other.
func belowHost(ids []string) []string { return ids[min(1, len(ids)-1):] }

// self returns where the link "self" or "thread-self" of a /proc leads for the thread.
func (t *thread) self(proc int, isThread bool) (string, error) {
	own := t.ids()
	if own.err != nil || len(own.process) == 0 || len(own.thread) != len(own.process) {
		return "", cmp.Or(own.err, error(unix.ESRCH))
	}
	// The /proc may be that of any namespace that the thread is in. In the right one, its ID there names a
	// process of its own innermost namespace.
	level := len(own.process) - 1
	for ; level > 0; level-- {
		if name, _ := readLink(proc, own.process[level]+"/ns/pid"); name == t.link("ns/pid") {
			break
		}
	}
	if isThread {
		return own.process[level] + "/task/" + own.thread[level], nil
	}
	return own.process[level], nil
}

func (t *thread) open(name string) (int, error) {
	return unix.Open(t.proc(name), unix.O_PATH|unix.O_CLOEXEC, 0)
}

// descriptor opens what the thread has open as fd.
func (t *thread) descriptor(fd int) (int, error) {
	if fd == unix.AT_FDCWD {
		return t.open("cwd")
	}
	if own, err := t.open("fd/" + strconv.Itoa(fd)); err == nil {
		return own, nil
	}
	// The fd directory of a process that is not dumpable belongs to root, so copy the descriptor instead.
	return CopyFD(t.ids().outside, fd)
}

// CopyFD returns a copy of another process's descriptor.
func CopyFD(pid, fd int) (int, error) {
	process, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return -1, err
	}
	defer unix.Close(process)
	return unix.PidfdGetfd(process, fd, 0)
}

func ownLink(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }

// pathOf returns where an open file is. For one in the sandbox's mounts, that is its path inside.
func pathOf(fd int) string {
	target, _ := os.Readlink(ownLink(fd))
	return strings.TrimSuffix(target, " (deleted)")
}
