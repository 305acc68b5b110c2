//go:build linux

package execwatch

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/sandbox/internal/seccomp"
)

// scriptVariable has the test binary turn into a shell whose execs are held.
const scriptVariable = "HELD_SCRIPT"

func TestMain(m *testing.M) {
	if script := os.Getenv(scriptVariable); script != "" {
		runtime.LockOSThread()
		_ = unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
		listener, err := seccomp.InterceptExecs()
		if err == nil {
			fmt.Println(listener)
			err = unix.Exec("/bin/sh", []string{"sh", "-c", script}, nil)
		}
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	m.Run()
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// A signal can fail an exec for as long as it has not been received.
func TestExecsAreReceivedWhileOthersAreLookedAt(t *testing.T) {
	const programs = 3 * atOnce
	shell := exec.CommandContext(t.Context(), must(os.Executable()))
	shell.Env = []string{scriptVariable + "=" + strings.Repeat("/bin/true & echo $!; ", programs) + "wait"}
	shell.Stderr = os.Stderr
	output := bufio.NewReader(must(shell.StdoutPipe()))
	if err := shell.Start(); err != nil {
		t.Fatal(err)
	}
	number := func() (n int) {
		must(fmt.Fscanln(output, &n))
		return n
	}
	process := must(unix.PidfdOpen(shell.Process.Pid, 0))
	defer unix.Close(process)
	listener := must(unix.PidfdGetfd(process, number(), 0))
	release := make(chan struct{})
	defer func() {
		close(release)
		_ = shell.Wait()
	}()
	go Serve(os.NewFile(uintptr(listener), "listener"), func(e Exec) bool {
		if e.Path == "/bin/true" {
			<-release
		}
		return true
	})

	eventually := func(what string, holds func() bool) {
		for deadline := time.Now().Add(30 * time.Second); !holds(); time.Sleep(time.Millisecond) {
			if time.Now().After(deadline) {
				t.Fatalf("never saw that %s", what)
			}
		}
	}
	for range programs {
		file := fmt.Sprintf("/proc/%d/syscall", number())
		eventually("a program waits in its exec", func() bool {
			return strings.HasPrefix(string(must(os.ReadFile(file))), fmt.Sprintf("%d ", unix.SYS_EXECVE))
		})
	}
	eventually("every exec is received", func() bool {
		ready := []unix.PollFd{{Fd: int32(listener), Events: unix.POLLIN}}
		_, err := unix.Poll(ready, 0)
		return err == nil && ready[0].Revents == 0
	})
}
