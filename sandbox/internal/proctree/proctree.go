//go:build linux

// Package proctree finds and signals the descendants of a process by reading /proc.
// A sandbox without a PID namespace has no other way to tell which processes are inside.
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

// A Root is the PID at the top of a tree, and is not itself part of the tree. The process
// must be a subreaper: one that adopts its orphaned descendants, so none can leave the tree.
type Root int

// maxDepth ends a walk up the parents that has become a cycle because PIDs were reused.
const maxDepth = 1 << 16

// Check returns an error if /proc does not describe this process's PID namespace.
func Check() error {
	if self, _ := os.Readlink("/proc/self"); self != strconv.Itoa(os.Getpid()) {
		return errors.New("/proc is missing, or is that of another PID namespace; mount one for this namespace")
	}
	return nil
}

// gone is what parent returns for a process that has exited or that /proc hides.
const gone = -1

func parent(pid int) int {
	stat, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/stat")
	// A process chooses its own name, which ends at the last parenthesis, so skip that.
	fields := bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:])
	if len(fields) < 2 {
		return gone
	}
	id, _ := strconv.Atoi(string(fields[1]))
	return id
}

// Contains reports whether a process or thread is in the tree.
func (r Root) Contains(pid int) bool { return r.contains(pid, parent) }

func (r Root) contains(pid int, parent func(int) int) bool {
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

// Signal sends sig to each process in the tree for which chosen returns true, or to all of
// them if chosen is nil. It reports whether any process got the signal.
func (r Root) Signal(sig unix.Signal, chosen func(pid int) bool) (found bool) {
	children := childLists()
	for queue := children(int(r)); len(queue) > 0; queue = queue[1:] {
		pid := queue[0]
		// Open the process before checking it, so that the signal can't reach another that reuses the PID.
		process, err := os.FindProcess(pid)
		if err != nil {
			continue
		}
		if r.Contains(pid) {
			queue = append(queue, children(pid)...)
			if (chosen == nil || chosen(pid)) && process.Signal(sig) == nil {
				found = true
			}
		}
		_ = process.Release()
	}
	return found
}

// Threads returns the /proc directory of each thread in the tree, or nil if a process exits meanwhile.
func (r Root) Threads() (dirs []string) {
	children := childLists()
	for queue := children(int(r)); len(queue) > 0; queue = queue[1:] {
		tasks := "/proc/" + strconv.Itoa(queue[0]) + "/task/"
		threads := List(tasks, 0)
		if queue = append(queue, children(queue[0])...); threads == nil {
			return nil // it has just ended, and may have left a child that is not listed
		}
		for _, thread := range threads {
			dirs = append(dirs, tasks+strconv.Itoa(thread))
		}
	}
	return dirs
}

// KillAll kills all the calling process's descendants and waits for them.
func KillAll() {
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

// childLists returns a function that lists a process's children. Some kernels are built
// without such lists, and there it reads the parent of every process once.
func childLists() func(pid int) []int {
	if unix.Access("/proc/thread-self/children", unix.R_OK) != nil {
		byParent := map[int][]int{}
		for _, pid := range List("/proc", 0) {
			p := parent(pid)
			byParent[p] = append(byParent[p], pid)
		}
		return func(pid int) []int { return byParent[pid] }
	}
	return func(pid int) (children []int) {
		tasks := "/proc/" + strconv.Itoa(pid) + "/task/"
		for _, thread := range List(tasks, 0) {
			list, _ := os.ReadFile(tasks + strconv.Itoa(thread) + "/children")
			children = append(children, numbers(strings.Fields(string(list)))...)
		}
		return children
	}
}

// List returns the entries of a directory in /proc that are numbers. It reads at most limit
// entries, or all of them if limit is 0.
func List(dir string, limit int) []int {
	f, err := os.Open(dir)
	if err != nil {
		return nil
	}
	defer f.Close()
	names, _ := f.Readdirnames(limit)
	return numbers(names)
}

func numbers(words []string) (list []int) {
	for _, word := range words {
		if n, err := strconv.Atoi(word); err == nil {
			list = append(list, n)
		}
	}
	return list
}
