//go:build linux

// Package earlystart starts the sandbox's init process from an init function, so that the kernel makes the
// namespaces while the rest of the program is still being initialised. Add no imports: any other package,
// even os, would have to be initialised first.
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

// isRun reports whether the first argument is "run" and no argument ends in "landlock", the posture that has
// no namespaces. A wrong guess either way costs only time.
func isRun() bool {
	fd, err := syscall.Open("/proc/self/cmdline", syscall.O_RDONLY|syscall.O_CLOEXEC, 0)
	if err != nil {
		return false
	}
	var line [512]byte
	n, _ := syscall.Read(fd, line[:])
	_ = syscall.Close(fd)
	const weak = "landlock\x00"
	for i := 0; i+len(weak) <= n; i++ {
		if string(line[i:i+len(weak)]) == weak {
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
