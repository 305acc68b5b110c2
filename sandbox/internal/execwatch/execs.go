//go:build linux

// Package execwatch answers the execs that a seccomp filter holds up, and works out
// from outside the sandbox what each would run.
package execwatch

import (
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/sandbox/internal/seccomp"
)

// atOnce bounds the execs that are looked at together, and so the memory for their arguments.
const atOnce = 8

// An Exec is as sandbox.Exec describes it.
type Exec struct {
	PID          int
	Dir          string
	Path         string
	Links        []string
	Args         []string
	Interpreters [][]string
	Err          error
}

// Serve asks allow about each exec until no process has the filter, and then closes file.
func Serve(file *os.File, allow func(Exec) bool) {
	defer file.Close()
	listener := seccomp.Listen(int(file.Fd()))
	listener.Serve(Answerer(listener, allow))
}

// Answerer returns what answers one exec. It is safe for concurrent use.
func Answerer(listener seccomp.Listener, allow func(Exec) bool) func(*seccomp.Call) {
	busy := make(chan struct{}, atOnce)
	return func(c *seccomp.Call) {
		busy <- struct{}{}
		e, errno := examine(c)
		if errno == 0 && (!listener.Waits(c) || !allow(e)) {
			errno = unix.EPERM // unlike EACCES, this ends a search of PATH
		}
		listener.Answer(c, errno)
		<-busy
	}
}

// examine returns what c would run, or the error that it is bound to meet. That error
// is the answer too, so what passed for a miss on PATH can't turn into a program.
func examine(c *seccomp.Call) (Exec, unix.Errno) {
	dir, name, argv, flags := unix.AT_FDCWD, c.Args[0], c.Args[1], uint64(0)
	if c.Number == unix.SYS_EXECVEAT {
		dir, name, argv, flags = int(int32(c.Args[0])), c.Args[1], c.Args[2], c.Args[4]
	}
	t := &thread{id: int(c.Thread)}
	mem := &memory{thread: t.id}
	asked, err := mem.text(name, unix.PathMax, unix.ENAMETOOLONG)
	if err != nil {
		return unreadable(t, err)
	} else if asked == "" && flags&unix.AT_EMPTY_PATH == 0 {
		return Exec{}, unix.ENOENT
	}
	file, errno := t.find(dir, asked)
	if errno != 0 {
		return Exec{}, errno
	}
	defer file.close()
	e := Exec{PID: t.ids().inside, Dir: t.link("cwd")}
	if e.Args, err = mem.list(argv); err != nil {
		return unreadable(t, err)
	}
	e.Path = file.name(asked, e.Dir, dir)
	e.Links = slices.DeleteFunc(slices.Clone(file.names), func(name string) bool { return name == e.Path })
	if e.Interpreters, e.Err = t.interpreters(file, asked, e.Args); e.Path == "" && e.Err == nil {
		e.Err = errors.New("its file can't be found")
	}
	return e, 0
}

// name returns the path that was asked for, made absolute, unless that would mislead or say nothing.
func (f *found) name(asked, cwd string, dir int) string {
	switch plain := !slices.Contains(strings.Split(asked, "/"), "..") && !f.throughProc; {
	case plain && path.IsAbs(asked):
		return path.Clean(asked)
	case plain && dir == unix.AT_FDCWD && asked != "":
		return path.Join(cwd, asked)
	case len(f.names) > 0:
		return f.names[0]
	}
	return asked
}

func unreadable(t *thread, err error) (Exec, unix.Errno) {
	if errno, _ := errors.AsType[unix.Errno](err); errno == unix.EFAULT || errno == unix.E2BIG || errno == unix.ENAMETOOLONG {
		return Exec{}, errno
	}
	return Exec{PID: t.ids().inside, Err: fmt.Errorf("its caller's memory can't be read: %w", err)}, 0
}
