package platform

import (
	"errors"
	"os"
	"os/exec"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// PathOf returns the path of an open file, or "".
func PathOf(f *os.File) string {
	var path [unix.PathMax]byte
	if _, _, errno := syscall.Syscall(syscall.SYS_FCNTL, f.Fd(), syscall.F_GETPATH, uintptr(unsafe.Pointer(&path))); errno != 0 {
		return ""
	}
	return unix.ByteSliceToString(path[:])
}

func peerOf(fd uintptr) (Peer, bool) {
	cred, err := unix.GetsockoptXucred(int(fd), unix.SOL_LOCAL, unix.LOCAL_PEERCRED)
	if err != nil {
		return Peer{}, false
	}
	pid, _ := unix.GetsockoptInt(int(fd), unix.SOL_LOCAL, unix.LOCAL_PEERPID)
	return Peer{pid, int(cred.Uid), int(cred.Uid) == os.Geteuid()}, true
}

// RunTied is cmd.Run. macOS has no way to end a command when this process is killed.
func RunTied(cmd *exec.Cmd) error { return cmd.Run() }

// WaitForInput reports whether the terminal has something to read within the time.
func WaitForInput(tty *os.File, timeout time.Duration) bool {
	// macOS's poll does not work on devices.
	for fd := int(tty.Fd()); ; {
		var set unix.FdSet
		set.Set(fd)
		limit := unix.NsecToTimeval(timeout.Nanoseconds())
		if n, err := unix.Select(fd+1, &set, nil, nil, &limit); !errors.Is(err, unix.EINTR) {
			return n > 0
		}
	}
}

// DiscardInput drops what has been typed and not read.
func DiscardInput(tty *os.File) {
	_ = unix.IoctlSetPointerInt(int(tty.Fd()), unix.TIOCFLUSH, unix.TCIFLUSH)
}
