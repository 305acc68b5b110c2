//go:build linux

// Package proctree finds a subreaper's descendants in /proc, where no PID namespace marks them out.
package proctree

import (
	"bytes"
	"errors"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// A Root is the id of a subreaper. It is not a part of its own tree.
type Root int

// maxDepth ends a walk upwards that reused ids have made a circle of.
const maxDepth = 1 << 16

// Check says why /proc can't be relied on, if it can't.
func Check() error {
	if self, _ := os.Readlink("/proc/self"); self != strconv.Itoa(os.Getpid()) {
		return errors.New("/proc is missing, or is that of another PID namespace; mount one for this namespace")
	}
	return nil
}

// gone is the parent of a process that has ended, or that /proc hides. A parent in another PID namespace is 0.
const gone = -1

func parent(pid int) int {
	stat, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/stat")
	// The name before the last parenthesis is the process's own choice.
	fields := bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:])
	if len(fields) < 2 {
		return gone
	}
	id, _ := strconv.Atoi(string(fields[1]))
	return id
}

// Holds reports whether a process or thread is in the tree.
func (r Root) Holds(pid int) bool { return r.holds(pid, parent) }

func (r Root) holds(pid int, parent func(int) int) bool {
	for at, lost, n := pid, pid, 0; at > 1 && n < maxDepth; n++ {
		switch next := parent(at); {
		case next == int(r):
			return true
		case next == gone && at != pid && at != lost:
			at, lost = pid, at // if that ancestor has just ended, its children have a new parent
		default:
			at = next
		}
	}
	return false
}

// Signal sends sig to each process of the tree that is chosen, or to all, and reports whether there was any.
func (r Root) Signal(sig unix.Signal, chosen func(pid int) bool) (found bool) {
	children := childLists()
	for queue := children(int(r)); len(queue) > 0; queue = queue[1:] {
		pid := queue[0]
		// The descriptor comes before the check, so that the signal can't go to the id's next owner.
		process, err := os.FindProcess(pid)
		if err != nil {
			continue
		}
		if r.Holds(pid) {
			queue = append(queue, children(pid)...)
			if (chosen == nil || chosen(pid)) && process.Signal(sig) == nil {
				found = true
			}
		}
		_ = process.Release()
	}
	return found
}

// Tasks returns the directory in /proc of each thread of the tree, or nothing if the tree is changing.
func (r Root) Tasks() (dirs []string) {
	children := childLists()
	for queue := children(int(r)); len(queue) > 0; queue = queue[1:] {
		tasks := "/proc/" + strconv.Itoa(queue[0]) + "/task/"
		threads := names(tasks)
		if queue = append(queue, children(queue[0])...); threads == nil {
			return nil // it has just ended, and may have left a child that is not listed
		}
		for _, thread := range threads {
			dirs = append(dirs, tasks+thread)
		}
	}
	return dirs
}

// End kills and collects the caller's whole tree.
func End() {
	for {
		switch pid, err := unix.Wait4(-1, nil, unix.WNOHANG|unix.WALL, nil); {
		case errors.Is(err, unix.ECHILD):
			return
		case pid == 0:
			Root(os.Getpid()).Signal(unix.SIGKILL, nil)
			time.Sleep(100 * time.Microsecond)
		}
	}
}

// childLists reads the kernel's lists of children, or where it keeps none, every process's parent.
func childLists() func(pid int) []int {
	if unix.Access("/proc/thread-self/children", unix.R_OK) != nil {
		byParent := map[int][]int{}
		for _, pid := range numbers(names("/proc")) {
			p := parent(pid)
			byParent[p] = append(byParent[p], pid)
		}
		return func(pid int) []int { return byParent[pid] }
	}
	return func(pid int) (children []int) {
		tasks := "/proc/" + strconv.Itoa(pid) + "/task/"
		for _, thread := range names(tasks) {
			list, _ := os.ReadFile(tasks + thread + "/children")
			children = append(children, numbers(strings.Fields(string(list)))...)
		}
		return children
	}
}

func names(dir string) []string {
	f, err := os.Open(dir)
	if err != nil {
		return nil
	}
	defer f.Close()
	all, _ := f.Readdirnames(0)
	return all
}

func numbers(words []string) (list []int) {
	for _, word := range words {
		if n, err := strconv.Atoi(word); err == nil {
			list = append(list, n)
		}
	}
	return list
}
