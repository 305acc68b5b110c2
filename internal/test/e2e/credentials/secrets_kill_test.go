//go:build linux

package e2e

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Between these calls nothing outside the process changes. The runtime's own,
// whose number varies, are left out so that the nth is the same in every run.
var (
	callsOnPaths = map[uint64]string{
		unix.SYS_OPENAT: "open", unix.SYS_MKDIRAT: "mkdir", unix.SYS_UNLINKAT: "unlink", unix.SYS_RENAMEAT: "rename",
		unix.SYS_RENAMEAT2: "rename", unix.SYS_LINKAT: "link", unix.SYS_FCHMODAT: "chmod", unix.SYS_CONNECT: "connect", unix.SYS_EXIT_GROUP: "exit",
	}
	callsOnFiles = map[uint64]string{
		unix.SYS_WRITE: "write", unix.SYS_PWRITE64: "write", unix.SYS_FTRUNCATE: "truncate", unix.SYS_FCHMOD: "chmod",
		unix.SYS_FSYNC: "fsync", unix.SYS_FLOCK: "flock", unix.SYS_CLOSE: "close",
	}
)

// enteredCall names the call that a stopped thread is about to make, if it is one of those.
func (w *world) enteredCall(thread int) string {
	var info struct { // ptrace_syscall_info
		op     uint8
		_      [23]byte
		number uint64
		args   [6]uint64
	}
	_, _, errno := unix.Syscall6(unix.SYS_PTRACE, unix.PTRACE_GET_SYSCALL_INFO, uintptr(thread), unsafe.Sizeof(info), uintptr(unsafe.Pointer(&info)), 0, 0)
	if errno != 0 || info.op != unix.PTRACE_SYSCALL_INFO_ENTRY {
		return ""
	}
	if name, ok := callsOnFiles[info.number]; ok {
		if file, _ := os.Readlink(fmt.Sprintf("/proc/%d/fd/%d", thread, info.args[0])); strings.HasPrefix(file, w.dir) || strings.HasPrefix(file, "socket:") {
			return name
		}
	}
	return callsOnPaths[info.number]
}

// killAtCall sends SIGKILL as a command enters its nth call, in whichever thread.
// It returns the calls that were entered, which are fewer if the command ended first.
func (w *world) killAtCall(n int, stdin string, args ...string) (calls []string) {
	runtime.LockOSThread() // the tracer is a thread
	defer runtime.UnlockOSThread()
	r, pipe, err := os.Pipe()
	w.must(err)
	defer r.Close()
	_, err = pipe.WriteString(stdin)
	w.must(errors.Join(err, pipe.Close()))
	cmd := w.command(args...)
	cmd.Stdin, cmd.SysProcAttr.Ptrace = r, true
	w.must(cmd.Start())
	defer cmd.Wait() //nolint:errcheck // it is reaped below, and this frees the rest

	pid := cmd.Process.Pid
	for first := true; ; first = false {
		var status unix.WaitStatus
		thread, err := unix.Wait4(-pid, &status, unix.WALL, nil)
		if errors.Is(err, unix.EINTR) {
			continue
		}
		w.must(err)
		signal := 0
		switch stop := status.StopSignal(); {
		case !status.Stopped() && thread == pid:
			return calls
		case !status.Stopped():
			continue
		case stop == unix.SIGTRAP && first:
			w.must(unix.PtraceSetOptions(pid, unix.PTRACE_O_TRACESYSGOOD|unix.PTRACE_O_TRACECLONE|unix.PTRACE_O_EXITKILL))
		case stop == unix.SIGTRAP|0x80:
			if call := w.enteredCall(thread); call != "" && len(calls) < n {
				if calls = append(calls, call); len(calls) == n {
					w.must(cmd.Process.Kill())
					continue
				}
			}
		case stop != unix.SIGTRAP && stop != unix.SIGSTOP:
			signal = int(stop)
		}
		_ = unix.PtraceSyscall(thread, signal) // it may have been killed
	}
}

// killEverywhere kills a command at each call in turn. It returns each state
// that was left, in order and without repeats, and the calls of a whole run.
func (w *world) killEverywhere(prepare func(), state func() string, stdin string, args ...string) (states, calls []string) {
	for n := 1; len(calls) == n-1; n++ {
		prepare()
		calls = w.killAtCall(n, stdin, args...)
		states = append(states, state())
	}
	w.Logf("%q was killed at each of %d calls", args[1:], len(calls))
	return slices.Compact(states), calls
}

func (w *world) wantStates(got []string, want ...string) {
	w.Helper()
	if !slices.Equal(got, want) {
		w.Errorf("the kills left %q, want %q", got, want)
	}
}

func TestSIGKILLLeavesTheStoreWhole(t *testing.T) {
	eachUser(t, func(w *world) {
		empty := func() { w.must(os.RemoveAll(w.path("~/.local"))) }
		// state also wants the next write to work, to disturb nothing and to clear up.
		state := func() string {
			text, err := w.storedText("api")
			if errors.Is(err, fs.ErrNotExist) {
				text = "absent"
			} else if err != nil {
				return err.Error()
			}
			w.secretSet("next", "next").succeeds()
			w.wantStored("next", "next")
			if text != "absent" {
				w.wantStored("api", text)
			}
			for _, path := range w.tree(w.path(secretStoreDir)) {
				if strings.Contains(path, "/.new-") {
					w.Errorf("%s is left", path)
				}
			}
			return text
		}
		states, _ := w.killEverywhere(empty, state, "new", binary(), "secret", "set", "api")
		w.wantStates(states, "absent", "new")

		w.secretSet("bystander", key).succeeds()
		old := func() {
			if text, _ := w.storedText("api"); text != "old" {
				w.secretSet("api", "old").succeeds()
			}
		}
		states, calls := w.killEverywhere(old, state, "new", binary(), "secret", "set", "api")
		w.wantStates(states, "old", "new")
		// A power cut can't be staged, but what guards against one can be seen.
		lasting := slices.DeleteFunc(calls, func(call string) bool { return call != "write" && call != "fsync" && call != "rename" })
		w.wantStates(lasting, "write", "fsync", "rename", "fsync")

		states, _ = w.killEverywhere(old, state, "", binary(), "secret", "rm", "api")
		w.wantStates(states, "old", "absent")
		w.wantStored("bystander", key)

		// The control: the same kills catch a program that writes in place.
		states, _ = w.killEverywhere(func() { w.write("file", "old") }, func() string { return w.read("file") }, "new", "tee", "file")
		w.wantStates(states, "old", "", "new")
	})
}

func TestSIGKILLOfAFirstUseWithAKeyring(t *testing.T) {
	eachUser(t, func(w *world) {
		w.startSessionBus()
		w.startKeyring()
		states, _ := w.killEverywhere(func() { w.must(os.RemoveAll(w.path(secretStoreDir))) }, func() string {
			w.secretSet("next", "next").succeeds().says("key is in the keyring")
			names := w.postern("secret", "list").succeeds().stdout
			if strings.Contains(names, "api") {
				w.sourceGives(`store("api")`, key)
			}
			return names
		}, key, binary(), "secret", "set", "api")
		w.wantStates(states, "next\n", "api\nnext\n")
	})
}
