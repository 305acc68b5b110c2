package platform

import (
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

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
