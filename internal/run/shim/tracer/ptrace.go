//go:build linux && (amd64 || arm64)

package tracer

import (
	"encoding/binary"
	"errors"
	"os"
	"strconv"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/run/shim"
)

// A tracer holds the state of one git command.
type tracer struct {
	// calls has the system call in progress of each thread whose result is awaited.
	calls map[int]call
	// deleted has the mount points that seem to be gone, each with the thread that unlinked it.
	deleted map[string]int
}

// syscallInfo is struct ptrace_syscall_info.
type syscallInfo struct {
	op     uint8
	_      [23]byte
	number int64 // At the call's exit, this is its result.
	args   [6]uint64
}

// During init this goroutine is locked to its thread, as ptrace requires.
func init() {
	if len(os.Args) != 1 || os.Args[0] != shim.TracerName {
		return
	}
	closeInherited()
	// Children inherit the filter, and their filtered calls would fail without a tracer.
	const options = unix.PTRACE_O_TRACEFORK | unix.PTRACE_O_TRACEVFORK | unix.PTRACE_O_TRACECLONE | unix.PTRACE_O_EXITKILL |
		unix.PTRACE_O_TRACESECCOMP | unix.PTRACE_O_TRACESYSGOOD | unix.PTRACE_O_TRACEEXIT
	if ptrace(unix.PTRACE_SEIZE, os.Getppid(), options) != nil || binary.Write(os.Stdout, binary.NativeEndian, filter()) != nil {
		os.Exit(1)
	}
	t := tracer{calls: map[int]call{}, deleted: map[string]int{}}
	for {
		var status unix.WaitStatus
		switch tid, err := unix.Wait4(-1, &status, unix.WALL, nil); {
		case errors.Is(err, unix.ECHILD):
			os.Exit(0)
		case err == nil && status.Stopped():
			t.handleStop(tid, status)
		}
	}
}

// closeInherited closes the descriptors of git's caller, who may be waiting for the end of a pipe.
func closeInherited() {
	entries, _ := os.ReadDir("/proc/self/fd")
	for _, entry := range entries {
		fd, _ := strconv.Atoi(entry.Name())
		if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); fd > 2 && err == nil && flags&unix.FD_CLOEXEC == 0 {
			_ = unix.Close(fd)
		}
	}
}

// filter returns a seccomp program that stops a thread when it deletes or renames.
// It need not check the architecture, because the sandbox's own filter allows only one.
func filter() []unix.SockFilter {
	program := []unix.SockFilter{{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS}}
	for _, number := range filtered {
		program = append(program,
			unix.SockFilter{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: number, Jf: 1},
			unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_TRACE})
	}
	return append(program, unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW})
}

// handleStop deals with a stopped thread, and resumes it.
func (t *tracer) handleStop(tid int, status unix.WaitStatus) {
	request, deliver := unix.PTRACE_CONT, unix.Signal(0)
	switch signal, event := status.StopSignal(), status>>16; {
	case event == unix.PTRACE_EVENT_SECCOMP, signal == unix.SIGTRAP|0x80:
		t.handleSyscall(tid)
	case event == unix.PTRACE_EVENT_EXIT:
		delete(t.calls, tid)
		t.removeDeleted(tid)
	case event == unix.PTRACE_EVENT_STOP && signal != unix.SIGTRAP:
		_ = ptrace(unix.PTRACE_LISTEN, tid, 0) // Job control has stopped it, and it stays so until SIGCONT.
		return
	case event == 0:
		deliver = signal
	}
	// Calls outside the filter matter only while a file has to seem gone, which is rare and mostly brief.
	if _, awaited := t.calls[tid]; awaited || len(t.deleted) > 0 {
		request = unix.PTRACE_SYSCALL
	}
	_ = ptrace(request, tid, uintptr(deliver)) // The thread may have been killed.
}

func (t *tracer) handleSyscall(tid int) {
	var info syscallInfo
	_, _, _ = unix.Syscall6(unix.SYS_PTRACE, unix.PTRACE_GET_SYSCALL_INFO, uintptr(tid), unsafe.Sizeof(info), uintptr(unsafe.Pointer(&info)), 0, 0)
	switch info.op {
	case unix.PTRACE_SYSCALL_INFO_ENTRY, unix.PTRACE_SYSCALL_INFO_SECCOMP:
		t.calls[tid] = t.enter(decode(tid, info.number, info.args))
	case unix.PTRACE_SYSCALL_INFO_EXIT:
		t.exit(t.calls[tid], info.number)
		delete(t.calls, tid)
	}
}

// setRegister changes one register of a stopped thread. It fails only if the thread has been killed.
func setRegister(tid int, register func(*unix.PtraceRegs) *uint64, value uint64) {
	var regs unix.PtraceRegs
	if unix.PtraceGetRegs(tid, &regs) == nil {
		*register(&regs) = value
		_ = unix.PtraceSetRegs(tid, &regs)
	}
}

func ptrace(request, tid int, data uintptr) error {
	if _, _, errno := unix.Syscall6(unix.SYS_PTRACE, uintptr(request), uintptr(tid), 0, data, 0, 0); errno != 0 {
		return errno
	}
	return nil
}
