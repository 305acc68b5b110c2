//go:build linux

package cgroup

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	mountPoint = "/sys/fs/cgroup"
	prefix     = "postern-"
)

func (l Limits) controllers() (names []string) {
	if l.Memory > 0 {
		names = append(names, "memory")
	}
	if l.Tasks > 0 {
		names = append(names, "pids")
	}
	return names
}

// A Tree is the cgroup that this process is in.
type Tree struct {
	dir string
	// These operate on the cgroup file system, and tests replace them. There a new directory
	// comes with its control files, and writing to one is a command to the kernel.
	mkdir, rmdir func(dir string) error
	write        func(file, text string) error
}

// Own finds this process's cgroup.
func Own() (*Tree, error) {
	var mounted unix.Statfs_t
	if unix.Statfs(mountPoint, &mounted) != nil || mounted.Type != unix.CGROUP2_SUPER_MAGIC {
		return nil, errors.New("there is no cgroup v2 at " + mountPoint)
	}
	table, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return nil, err
	}
	for line := range strings.Lines(string(table)) {
		if path, ok := strings.CutPrefix(strings.TrimSuffix(line, "\n"), "0::"); ok && filepath.IsLocal("."+path) {
			return &Tree{
				dir: filepath.Join(mountPoint, path), mkdir: func(dir string) error { return os.Mkdir(dir, 0o755) }, rmdir: unix.Rmdir, write: write,
			}, nil
		}
	}
	return nil, errors.New("postern's cgroup is not below " + mountPoint)
}

func write(file, text string) error {
	f, err := os.OpenFile(file, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = f.WriteString(text)
	return errors.Join(err, f.Close())
}

func words(dir, file string) []string {
	text, _ := os.ReadFile(filepath.Join(dir, file))
	return strings.Fields(string(text))
}

// A Group is a run's cgroup.
type Group struct {
	// Procs is its cgroup.procs, open for writing.
	Procs *os.File

	dir  string
	undo []func() error
}

// Make creates an empty cgroup with the resource limits. After an error, nothing has changed.
func (t *Tree) Make(run string, l Limits) (_ *Group, err error) {
	for _, name := range l.controllers() {
		if !slices.Contains(words(t.dir, "cgroup.controllers"), name) {
			return nil, fmt.Errorf("postern's cgroup has no %s controller", name)
		}
	}
	if unix.Access(t.dir, unix.W_OK) != nil {
		return nil, errors.New("postern's cgroup is not delegated to you")
	}
	held, err := lock(t.dir, unix.LOCK_EX)
	if err != nil {
		return nil, err
	}
	defer held.Close()
	t.sweep()

	g := &Group{dir: filepath.Join(t.dir, prefix+run)}
	defer func() {
		if err != nil {
			err = errors.Join(err, g.Close())
		}
	}()
	if err := t.enable(g, l.controllers()); err != nil {
		return nil, err
	}
	if err := t.claim(g, g.dir); err != nil {
		return nil, err
	}
	if err := t.limit(g.dir, l); err != nil {
		return nil, err
	}
	if g.Procs, err = os.OpenFile(filepath.Join(g.dir, "cgroup.procs"), os.O_WRONLY, 0); err != nil {
		return nil, err
	}
	g.undo = append(g.undo, g.Procs.Close)
	return g, nil
}

func (t *Tree) limit(dir string, l Limits) error {
	if l.Tasks > 0 {
		if err := t.write(filepath.Join(dir, "pids.max"), strconv.Itoa(l.Tasks)); err != nil {
			return err
		}
	}
	if l.Memory == 0 {
		return nil
	}
	// memory.max does not count swap, so forbid that. The file is missing if the kernel does not track swap.
	if err := t.write(filepath.Join(dir, "memory.swap.max"), "0"); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return t.write(filepath.Join(dir, "memory.max"), strconv.FormatInt(l.Memory, 10))
}

// Hits returns how many processes were killed for exceeding Memory, and how many were refused for exceeding Tasks.
func (g *Group) Hits() (killed, refused int) {
	count := func(file, key string) (n int) {
		all := words(g.dir, file)
		if i := slices.Index(all, key); i >= 0 && i+1 < len(all) {
			n, _ = strconv.Atoi(all[i+1])
		}
		return n
	}
	return count("memory.events", "oom_kill"), count("pids.events", "max")
}

// Close undoes what Make changed. The cgroup's processes must have exited.
func (g *Group) Close() (err error) {
	for _, undo := range slices.Backward(g.undo) {
		err = errors.Join(err, undo())
	}
	g.undo = nil
	return err
}
