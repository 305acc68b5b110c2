//go:build linux

package credentials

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

	"github.com/postern/postern/internal/test/e2e"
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
func enteredCall(w *e2e.World, thread int) string {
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
		if file, _ := os.Readlink(fmt.Sprintf("/proc/%d/fd/%d", thread, info.args[0])); strings.HasPrefix(file, w.Dir) || strings.HasPrefix(file, "socket:") {
			return name
		}
	}
	return callsOnPaths[info.number]
}

// killAtCall sends SIGKILL as a command enters its nth call, in whichever thread.
// It returns the calls that were entered, which are fewer if the command ended first.
func killAtCall(w *e2e.World, n int, stdin string, args ...string) (calls []string) {
	runtime.LockOSThread() // the tracer is a thread
	defer runtime.UnlockOSThread()
	r, pipe, err := os.Pipe()
	w.Must(err)
	defer r.Close()
	_, err = pipe.WriteString(stdin)
	w.Must(errors.Join(err, pipe.Close()))
	cmd := w.Command(args...)
	cmd.Stdin, cmd.SysProcAttr.Ptrace = r, true
	w.Must(cmd.Start())
	defer cmd.Wait() //nolint:errcheck // it is reaped below, and this frees the rest

	pid := cmd.Process.Pid
	for first := true; ; first = false {
		var status unix.WaitStatus
		thread, err := unix.Wait4(-pid, &status, unix.WALL, nil)
		if errors.Is(err, unix.EINTR) {
			continue
		}
		w.Must(err)
		signal := 0
		switch stop := status.StopSignal(); {
		case !status.Stopped() && thread == pid:
			return calls
		case !status.Stopped():
			continue
		case stop == unix.SIGTRAP && first:
			w.Must(unix.PtraceSetOptions(pid, unix.PTRACE_O_TRACESYSGOOD|unix.PTRACE_O_TRACECLONE|unix.PTRACE_O_EXITKILL))
		case stop == unix.SIGTRAP|0x80:
			if call := enteredCall(w, thread); call != "" && len(calls) < n {
				if calls = append(calls, call); len(calls) == n {
					w.Must(cmd.Process.Kill())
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
func killEverywhere(w *e2e.World, prepare func(), state func() string, stdin string, args ...string) (states, calls []string) {
	for n := 1; len(calls) == n-1; n++ {
		prepare()
		calls = killAtCall(w, n, stdin, args...)
		states = append(states, state())
	}
	w.Logf("%q was killed at each of %d calls", args[1:], len(calls))
	return slices.Compact(states), calls
}

func wantStates(w *e2e.World, got []string, want ...string) {
	w.Helper()
	if !slices.Equal(got, want) {
		w.Errorf("the kills left %q, want %q", got, want)
	}
}

func TestSIGKILLLeavesTheStoreWhole(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		empty := func() { w.Must(os.RemoveAll(w.Path("~/.local"))) }
		// state also wants the next write to work, to disturb nothing and to clear up.
		state := func() string {
			text, err := storedText(w, "api")
			if errors.Is(err, fs.ErrNotExist) {
				text = "absent"
			} else if err != nil {
				return err.Error()
			}
			secretSet(w, "next", "next").Succeeds()
			wantStored(w, "next", "next")
			if text != "absent" {
				wantStored(w, "api", text)
			}
			for _, path := range w.ListFiles(w.Path(secretStoreDir)) {
				if strings.Contains(path, "/.new-") {
					w.Errorf("%s is left", path)
				}
			}
			return text
		}
		states, _ := killEverywhere(w, empty, state, "new", e2e.Binary(), "secret", "set", "api")
		wantStates(w, states, "absent", "new")

		secretSet(w, "bystander", e2e.Key).Succeeds()
		old := func() {
			if text, _ := storedText(w, "api"); text != "old" {
				secretSet(w, "api", "old").Succeeds()
			}
		}
		states, calls := killEverywhere(w, old, state, "new", e2e.Binary(), "secret", "set", "api")
		wantStates(w, states, "old", "new")
		// A power cut can't be staged, but what guards against one can be seen.
		lasting := slices.DeleteFunc(calls, func(call string) bool { return call != "write" && call != "fsync" && call != "rename" })
		wantStates(w, lasting, "write", "fsync", "rename", "fsync")

		states, _ = killEverywhere(w, old, state, "", e2e.Binary(), "secret", "rm", "api")
		wantStates(w, states, "old", "absent")
		wantStored(w, "bystander", e2e.Key)

		// The control: the same kills catch a program that writes in place.
		states, _ = killEverywhere(w, func() { w.Write("file", "old") }, func() string { return w.Read("file") }, "new", "tee", "file")
		wantStates(w, states, "old", "", "new")
	})
}

func TestSIGKILLOfAFirstUseWithAKeyring(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		startSessionBus(w)
		startKeyring(w)
		states, _ := killEverywhere(w, func() { w.Must(os.RemoveAll(w.Path(secretStoreDir))) }, func() string {
			secretSet(w, "next", "next").Succeeds().Says("key is in the keyring")
			names := w.Postern("secret", "list").Succeeds().Stdout
			if strings.Contains(names, "api") {
				sourceGives(w, `store("api")`, e2e.Key)
			}
			return names
		}, e2e.Key, e2e.Binary(), "secret", "set", "api")
		wantStates(w, states, "next\n", "api\nnext\n")
	})
}
