//go:build linux

package sandbox

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// MayHold reports whether a process inside may have one of the listed inodes open, mapped, or as its
// working directory, and so could reach it past a Shadow. A no is sure only if no process
// ran while they were searched, as that could have passed a handle on unseen.
func (s *Sandbox) MayHold(list func() map[uint64]bool) (holds, sure bool) {
	before, asleep := s.Activity()
	inodes := list()
	holds = slices.ContainsFunc(s.tasks(), func(task string) bool { return mayHold(task, inodes) && isAlive(task) })
	after, _ := s.Activity()
	return holds, asleep && before == after
}

// Activity reports whether every process inside is asleep. If two calls find
// that, and return the same text, then none has run in between.
func (s *Sandbox) Activity() (text string, asleep bool) {
	var all strings.Builder
	tasks := s.tasks()
	for _, task := range tasks {
		state, switches := statusOf(task)
		if state == 0 || state == 'R' || len(tasks) > maxSleepers {
			return "", false
		}
		all.WriteString(task + switches)
	}
	return all.String(), len(tasks) > 0
}

// maxSleepers bounds the threads that are looked at. A sandbox with more counts as awake.
const maxSleepers = 500

// tasks returns the directory in /proc of each thread but init's.
func (s *Sandbox) tasks() []string {
	if s.bare != nil {
		return s.bare.errands.Tree.Tasks()
	}
	proc := fmt.Sprintf("/proc/%d/root/proc", s.init.PID)
	tasks, _ := filepath.Glob(proc + "/[0-9]*/task/[0-9]*")
	return slices.DeleteFunc(tasks, func(task string) bool { return strings.HasPrefix(task, proc+"/1/") })
}

// statusOf returns a thread's state, which is 0 if it is gone, and how often it has been scheduled.
func statusOf(task string) (state byte, switches string) {
	// A thread chooses its name, but a line end in that is escaped.
	status, _ := os.ReadFile(task + "/status")
	_, rest, _ := strings.Cut(string(status), "\nState:\t")
	if _, switches, found := strings.Cut(rest, "\nvoluntary_ctxt_switches:"); found {
		return rest[0], switches
	}
	return 0, ""
}

func isAlive(task string) bool {
	state, _ := statusOf(task)
	return state != 0 && state != 'Z'
}

func mayHold(task string, inodes map[uint64]bool) bool {
	isOne := func(link string) bool {
		var stat unix.Stat_t
		return unix.Stat(link, &stat) != nil || inodes[stat.Ino]
	}
	fds, err := os.ReadDir(task + "/fd")
	if err != nil || isOne(task+"/cwd") {
		return true
	}
	for _, fd := range fds {
		// A descriptor may also wait in a Unix socket.
		info, err := os.ReadFile(task + "/fdinfo/" + fd.Name())
		_, queued, isUnix := strings.Cut(string(info), "\nscm_fds: ")
		if err != nil || isOne(task+"/fd/"+fd.Name()) || isUnix && !strings.HasPrefix(queued, "0\n") {
			return true
		}
	}
	mappings, err := os.ReadFile(task + "/maps")
	for line := range strings.Lines(string(mappings)) {
		const inodeField = 4
		if fields := strings.Fields(line); len(fields) > inodeField {
			if inode, _ := strconv.ParseUint(fields[inodeField], 10, 64); inodes[inode] {
				return true
			}
		}
	}
	return err != nil
}
