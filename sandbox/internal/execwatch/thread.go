//go:build linux

package execwatch

import (
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// A thread is the one that waits in an exec, seen through the host's /proc.
type thread struct {
	id    int
	known *ids
}

// ids holds the PID of a thread's process on the host and inside the sandbox, and the thread's ID inside.
type ids struct {
	outside, inside, insideThread int
	err                           error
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
	status, err := os.ReadFile(t.proc("status"))
	t.known = &ids{err: err}
	for line := range strings.Lines(string(status)) {
		// The innermost namespace comes last, and nothing inside can make another.
		last := func() int {
			n, _ := strconv.Atoi(strings.TrimSpace(line[strings.LastIndexByte(line, '\t')+1:]))
			return n
		}
		switch key, _, _ := strings.Cut(line, ":"); key {
		case "Tgid":
			t.known.outside = last()
		case "NStgid":
			t.known.inside = last()
		case "NSpid":
			t.known.insideThread = last()
		}
	}
	return *t.known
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
	process, err := unix.PidfdOpen(t.ids().outside, 0)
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
