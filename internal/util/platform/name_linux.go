package platform

import (
	"fmt"
	"os"
)

// PathOf returns the path of an open file, or "".
func PathOf(f *os.File) string {
	path, _ := os.Readlink(fmt.Sprintf("/proc/self/fd/%d", f.Fd()))
	return path
}

// Self returns a path that starts this program, even if its file has been replaced.
func Self() string { return "/proc/self/exe" }
