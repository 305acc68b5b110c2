package session

import (
	"os"

	"golang.org/x/sys/unix"
)

// fullScreen reports whether a program is drawing on the terminal. Such
// programs all switch line editing off.
func fullScreen(out *os.File) bool {
	t, err := unix.IoctlGetTermios(int(out.Fd()), unix.TCGETS)
	return err == nil && t.Lflag&unix.ICANON == 0
}
