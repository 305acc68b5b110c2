//go:build linux && (amd64 || arm64)

package shim

import (
	"os"
	"syscall"
	"unsafe"
)

// These are from linux/prctl.h and linux/seccomp.h.
const (
	prSetNoNewPrivs   = 38
	prSetPtracerAny   = ^uintptr(0)
	seccompModeFilter = 2
)

const self = "/proc/self/exe"

// During init this goroutine is locked to the main thread, which is the one that the tracer attaches to.
func init() {
	if len(os.Args) == 0 {
		return
	}
	if name := "/" + os.Args[0]; len(name) < len("/git") || name[len(name)-len("/git"):] != "/git" {
		return
	}
	git, path := findGit(os.Getenv("PATH"))
	if git == "" {
		exit(127, "git: command not found")
	}
	if mayWrite(os.Args[1:]) {
		startTracer()
	}
	_ = os.Setenv("PATH", path) // A value that came from the environment is valid.
	os.Args[0] = "git"
	exit(126, git+": "+syscall.Exec(git, os.Args, os.Environ()).Error())
}

func exit(status int, message string) {
	_, _ = os.Stderr.WriteString("postern: " + message + "\n")
	os.Exit(status)
}

// findGit returns the first git that follows this program on path, or else the first one before it.
// It also returns path without this program's directory, so that a git which is itself a wrapper can't loop back.
func findGit(path string) (git, rest string) {
	me, _ := os.Stat(self)
	var before string
	passed := false
	for start, end := 0, 0; end <= len(path); end++ {
		if end < len(path) && path[end] != ':' {
			continue
		}
		dir := path[start:end]
		start = end + 1
		name := dir + "/git"
		if dir == "" {
			name = "./git"
		}
		info, err := os.Stat(name)
		if err == nil && os.SameFile(info, me) {
			if !passed {
				before, git, passed = git, "", true
			}
			continue
		}
		if git == "" && err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0 {
			git = name
		}
		rest += ":" + dir
	}
	if git == "" {
		git = before
	}
	return git, rest[min(1, len(rest)):]
}

// startTracer starts the tracer, and installs the seccomp filter that the tracer sends once it
// has attached. If it can't attach, as when this process is traced already, git runs without it.
func startTracer() {
	var pipe [2]int
	if syscall.Pipe2(pipe[:], syscall.O_CLOEXEC) != nil {
		return
	}
	defer syscall.Close(pipe[0])
	// Yama lets a process trace its parent only with the parent's consent.
	prctl(syscall.PR_SET_PTRACER, prSetPtracerAny, nil)
	defer prctl(syscall.PR_SET_PTRACER, 0, nil)
	const closed = ^uintptr(0)
	pid, err := syscall.ForkExec(self, []string{TracerName}, &syscall.ProcAttr{
		Env:   os.Environ(),
		Files: []uintptr{closed, uintptr(pipe[1]), closed},
		Sys:   &syscall.SysProcAttr{Setsid: true}, // Ctrl-C and Ctrl-Z must not reach it.
	})
	_ = syscall.Close(pipe[1])
	if err != nil {
		return
	}
	var filter [32]syscall.SockFilter
	n, _ := syscall.Read(pipe[0], unsafe.Slice((*byte)(unsafe.Pointer(&filter)), unsafe.Sizeof(filter)))
	if n <= 0 {
		_, _ = syscall.Wait4(pid, nil, 0, nil)
		return
	}
	prctl(prSetNoNewPrivs, 1, nil)
	prctl(syscall.PR_SET_SECCOMP, seccompModeFilter, &syscall.SockFprog{Len: uint16(n / syscall.SizeofSockFilter), Filter: &filter[0]})
}

// prctl ignores errors, because git can run without any of the settings.
func prctl(option, value uintptr, filter *syscall.SockFprog) {
	_, _, _ = syscall.RawSyscall6(syscall.SYS_PRCTL, option, value, uintptr(unsafe.Pointer(filter)), 0, 0, 0)
}
