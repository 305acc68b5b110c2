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
// working directory, and so could reach it past a Shadow. If any process runs while they are
// searched, it could pass a handle on unseen, so the answer is then yes.
func (s *Sandbox) MayHold(list func() map[uint64]bool) bool {
	before, tasks := s.sleepers()
	if tasks == nil {
		return true
	}
	inodes := list()
	if slices.ContainsFunc(tasks, func(task string) bool { return mayHold(task, inodes) }) {
		return true
	}
	after, _ := s.sleepers()
	return before != after
}

// Activity reports whether every process inside is asleep. If two calls find
// that, and return the same text, then none has run in between.
func (s *Sandbox) Activity() (text string, asleep bool) {
	text, tasks := s.sleepers()
	return text, tasks != nil
}

// maxSleepers bounds the threads that are looked at. A sandbox with more counts as awake.
const maxSleepers = 500

// sleepers returns how often each thread but init's has been scheduled, and the directories
// in /proc of those that live. It returns nothing if one is running.
func (s *Sandbox) sleepers() (switches string, living []string) {
	var tasks []string
	if s.bare != nil {
		tasks = s.bare.errands.Tree.Tasks()
	} else {
		proc := fmt.Sprintf("/proc/%d/root/proc", s.init.PID)
		tasks, _ = filepath.Glob(proc + "/[0-9]*/task/[0-9]*")
		tasks = slices.DeleteFunc(tasks, func(task string) bool { return strings.HasPrefix(task, proc+"/1/") })
	}
	var all strings.Builder
	for _, task := range tasks {
		// A thread chooses its name, but a line end in that is escaped.
		status, err := os.ReadFile(task + "/status")
		_, state, _ := strings.Cut(string(status), "\nState:\t")
		_, counts, found := strings.Cut(state, "\nvoluntary_ctxt_switches:")
		if err != nil || !found || state[0] == 'R' || len(tasks) > maxSleepers {
			return "", nil
		} else if state[0] != 'Z' {
			living = append(living, task)
		}
		all.WriteString(task + counts)
	}
	return all.String(), living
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
