//go:build linux

// Package stray finds files that a command left in the private home or /tmp, where the user
// may not expect them. The command controls those directories, so a search follows no symbolic
// link, stays on one mount, and is bounded.
package stray

import (
	"os"
	"path"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// maxListed bounds the names that are read from one directory.
	maxListed = 2000
	// maxVisited bounds the entries that one search examines below the top level, since every run waits for it.
	maxVisited = 200
)

// A Choice says how a search treats a path.
type Choice int

// The choices.
const (
	Consider Choice = iota // return it if it is new, and otherwise search it
	Enter                  // only search it
	Skip
)

// Now reads the clock that the kernel stamps files with, which lags behind time.Now.
func Now() time.Time {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_REALTIME_COARSE, &now) // it can't fail for this clock
	return time.Unix(now.Unix())
}

// New returns the paths below root that were created at since or later and have some content.
// It searches breadth first, and doesn't enter a directory that it returns.
func New(root *os.File, since time.Time, choose func(rel string) Choice) (found []string) {
	walk(root, ".", func(rel string, stat *unix.Statx_t) (enter bool) {
		born := stat.Ctime
		if stat.Mask&unix.STATX_BTIME != 0 {
			born = stat.Btime
		}
		choice := choose(rel)
		if choice != Consider || time.Unix(born.Sec, int64(born.Nsec)).Before(since) {
			return choice != Skip
		}
		if hasContent(stat) || HoldsFiles(root, rel) {
			found = append(found, rel)
		}
		return false
	})
	slices.Sort(found)
	return found
}

// HoldsFiles reports whether there is a non-empty file below dir. Leftover mount points are empty, so they don't count.
func HoldsFiles(root *os.File, dir string) (found bool) {
	walk(root, dir, func(_ string, stat *unix.Statx_t) bool {
		found = found || hasContent(stat)
		return !found
	})
	return found
}

// Repositories returns the directories at the top of root that are git repositories or worktrees.
func Repositories(root *os.File) (found []string) {
	walk(root, ".", func(rel string, _ *unix.Statx_t) bool {
		if f, err := open(root, rel+"/.git", unix.O_PATH); err == nil {
			if f.Close(); HoldsFiles(root, rel) {
				found = append(found, rel)
			}
		}
		return false
	})
	slices.Sort(found)
	return found
}

func hasContent(stat *unix.Statx_t) bool {
	return stat.Mode&unix.S_IFMT == unix.S_IFREG && stat.Size > 0
}

// walk visits top's entries, and a bounded number below those. It skips mount points.
func walk(root *os.File, top string, visit func(rel string, stat *unix.Statx_t) (enter bool)) {
	for queue, left := []string{top}, maxVisited; len(queue) > 0 && left > 0; queue = queue[1:] {
		dir, err := open(root, queue[0], unix.O_DIRECTORY)
		if err != nil {
			continue
		}
		var names []string
		if queue[0] == top {
			names, _ = dir.Readdirnames(maxListed)
		} else {
			names, _ = dir.Readdirnames(left)
			left -= len(names) + 1
		}
		for _, name := range names {
			var stat unix.Statx_t
			err := unix.Statx(int(dir.Fd()), name, unix.AT_SYMLINK_NOFOLLOW, unix.STATX_BASIC_STATS|unix.STATX_BTIME, &stat)
			rel := path.Join(queue[0], name)
			if err == nil && stat.Attributes&unix.STATX_ATTR_MOUNT_ROOT == 0 && visit(rel, &stat) && stat.Mode&unix.S_IFMT == unix.S_IFDIR {
				queue = append(queue, rel)
			}
		}
		dir.Close()
	}
}

func open(root *os.File, rel string, flags uint64) (*os.File, error) {
	fd, err := unix.Openat2(int(root.Fd()), rel, &unix.OpenHow{Flags: flags | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS | unix.RESOLVE_NO_XDEV})
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), rel), nil
}
