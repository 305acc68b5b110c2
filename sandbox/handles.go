//go:build linux

package sandbox

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// MayHold reports whether a process inside may have one of the listed inodes open, mapped, or as its
// working directory, and so could reach it past a Shadow. If any process runs while they are
// searched, it could pass a handle on unseen, so the answer is then yes.
func (s *Sandbox) MayHold(list func() map[uint64]bool) bool {
	proc := fmt.Sprintf("/proc/%d/root/proc", s.init.PID)
	before, asleep := sleepers(proc)
	if s.bare != nil || !asleep {
		return true
	}
	inodes := list()
	for task := range before {
		if mayHold(task, inodes) {
			return true
		}
	}
	after, asleep := sleepers(proc)
	return !asleep || !maps.Equal(before, after)
}

// sleepers returns the directory of each thread but init's, and how often it has been scheduled.
// It is not ok if one is running.
func sleepers(proc string) (switches map[string]string, ok bool) {
	tasks, _ := filepath.Glob(proc + "/[0-9]*/task/[0-9]*")
	switches = map[string]string{}
	for _, task := range tasks {
		if strings.HasPrefix(task, proc+"/1/") {
			continue
		}
		// A thread chooses its name, but a line end in that is escaped.
		status, err := os.ReadFile(task + "/status")
		_, state, _ := strings.Cut(string(status), "\nState:\t")
		_, counts, found := strings.Cut(state, "\nvoluntary_ctxt_switches:")
		if err != nil || !found || state[0] == 'R' {
			return nil, false
		} else if state[0] != 'Z' {
			switches[task] = counts
		}
	}
	return switches, len(tasks) > 0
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
