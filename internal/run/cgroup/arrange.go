//go:build linux

package cgroup

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// removeTimeout is how long a cgroup's last processes get to finish exiting.
const removeTimeout = 2 * time.Second

// enable makes the controllers available to child cgroups. The kernel allows that only in a
// cgroup that has no process itself, so postern first moves into a sibling of the run's.
func (t *Tree) enable(g *Group, controllers []string) error {
	enabled := words(t.dir, "cgroup.subtree_control")
	missing := slices.DeleteFunc(controllers, func(name string) bool { return slices.Contains(enabled, name) })
	if len(missing) == 0 {
		return nil
	}
	if slices.ContainsFunc(words(t.dir, "cgroup.procs"), isUnrelated) {
		return errors.New("postern shares its cgroup with other processes")
	}
	aside := g.dir + "-supervisor"
	if err := t.claim(g, aside); err != nil {
		return err
	}
	g.undo = append(g.undo, func() error { return t.moveAll(aside, t.dir) })
	if err := t.moveAll(t.dir, aside); err != nil {
		return err
	}
	control := filepath.Join(t.dir, "cgroup.subtree_control")
	if err := t.write(control, "+"+strings.Join(missing, " +")); err != nil {
		return err
	}
	g.undo = append(g.undo, func() error { return t.write(control, "-"+strings.Join(missing, " -")) })
	return nil
}

// isUnrelated reports whether a process is neither this one nor its child. One in another PID namespace is listed as 0.
func isUnrelated(pid string) bool {
	self := strconv.Itoa(os.Getpid())
	status, _ := os.ReadFile("/proc/" + pid + "/status")
	return pid != self && !strings.Contains(string(status), "\nPPid:\t"+self+"\n")
}

func (t *Tree) moveAll(from, to string) error {
	for _, pid := range words(from, "cgroup.procs") {
		if err := t.write(filepath.Join(to, "cgroup.procs"), pid); err != nil && !errors.Is(err, unix.ESRCH) {
			return err
		}
	}
	return nil
}

// claim creates a cgroup and locks it, so that another run's sweep does not remove it while it is empty.
func (t *Tree) claim(g *Group, dir string) error {
	if err := t.mkdir(dir); err != nil {
		return err
	}
	g.undo = append(g.undo, func() error { return t.remove(dir) })
	held, err := lock(dir, unix.LOCK_EX|unix.LOCK_NB)
	if err == nil {
		g.undo = append(g.undo, held.Close)
	}
	return err
}

func (t *Tree) remove(dir string) error {
	for deadline := time.Now().Add(removeTimeout); ; time.Sleep(time.Millisecond) {
		switch err := t.rmdir(dir); {
		case err == nil, errors.Is(err, unix.ENOENT):
			return nil
		case !errors.Is(err, unix.EBUSY), time.Now().After(deadline):
			return &os.PathError{Op: "remove", Path: dir, Err: err}
		}
	}
}

// sweep removes the cgroups of runs that were killed. The kernel refuses to remove one that still has a process.
func (t *Tree) sweep() {
	entries, _ := os.ReadDir(t.dir)
	for _, entry := range entries {
		run, ours := strings.CutPrefix(strings.TrimSuffix(entry.Name(), "-supervisor"), prefix)
		if !ours || !isRunID(run) {
			continue
		}
		if held, err := lock(filepath.Join(t.dir, entry.Name()), unix.LOCK_EX|unix.LOCK_NB); err == nil {
			_ = t.rmdir(held.Name())
			held.Close()
		}
	}
}

func isRunID(s string) bool {
	return len(s) == 8 && strings.Trim(s, "abcdefghijklmnopqrstuvwxyz234567") == ""
}

func lock(dir string, how int) (*os.File, error) {
	f, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(f.Fd()), how); err != nil {
		f.Close()
		return nil, &os.PathError{Op: "lock", Path: dir, Err: err}
	}
	return f, nil
}
