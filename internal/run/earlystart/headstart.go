//go:build linux

// Package earlystart has the kernel make a run's namespaces while the rest of the
// program is still being initialised. Any further import, even os, would make it wait.
package earlystart

import (
	"syscall"

	"github.com/postern/postern/internal/util/initproc"
)

func init() {
	if isRun() {
		initproc.StartEarly()
	}
}

// isRun reports whether the first argument is "run", with no word of the posture that makes no namespaces.
// A wrong guess either way costs only time.
func isRun() bool {
	fd, err := syscall.Open("/proc/self/cmdline", syscall.O_RDONLY|syscall.O_CLOEXEC, 0)
	if err != nil {
		return false
	}
	var line [512]byte
	n, _ := syscall.Read(fd, line[:])
	_ = syscall.Close(fd)
	const bare = "landlock\x00"
	for i := 0; i+len(bare) <= n; i++ {
		if string(line[i:i+len(bare)]) == bare {
			return false
		}
	}
	const want = "\x00run\x00"
	for i := 0; i+len(want) <= n; i++ {
		if line[i] == 0 {
			return string(line[i:i+len(want)]) == want
		}
	}
	return false
}
