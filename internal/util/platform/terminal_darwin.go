package platform

import (
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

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
