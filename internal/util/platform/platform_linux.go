package platform

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// PathOf returns the path of an open file, or "".
func PathOf(f *os.File) string {
	path, _ := os.Readlink(fmt.Sprintf("/proc/self/fd/%d", f.Fd()))
	return path
}

// Self returns a path that starts this program, even if its file has been replaced.
func Self() string { return "/proc/self/exe" }

func peerOf(fd uintptr) (Peer, bool) {
	cred, err := unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED)
	if err != nil {
		return Peer{}, false
	}
	return Peer{int(cred.Pid), int(cred.Uid), int(cred.Uid) == os.Geteuid()}, true
}

// RunTied is cmd.Run for a command that is killed if this process dies first.
func RunTied(cmd *exec.Cmd) error {
	attributes(cmd).Pdeathsig = syscall.SIGKILL
	// The kernel sends the signal when the starting thread ends, so that thread must stay.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	return cmd.Run()
}

// WaitForInput reports whether the terminal has something to read within the time.
func WaitForInput(tty *os.File, timeout time.Duration) bool {
	for {
		n, err := unix.Poll([]unix.PollFd{{Fd: int32(tty.Fd()), Events: unix.POLLIN}}, int(timeout.Milliseconds()))
		if !errors.Is(err, unix.EINTR) {
			return n > 0
		}
	}
}

// DiscardInput drops what has been typed and not read.
func DiscardInput(tty *os.File) { _ = unix.IoctlSetInt(int(tty.Fd()), unix.TCFLSH, unix.TCIFLUSH) }
