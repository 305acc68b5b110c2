package platform

import (
	"os"
	"strings"

	"golang.org/x/sys/windows"
)

// PathOf returns the path of an open file, or "".
func PathOf(f *os.File) string {
	buf := make([]uint16, windows.MAX_LONG_PATH)
	if _, err := windows.GetFinalPathNameByHandle(windows.Handle(f.Fd()), &buf[0], uint32(len(buf)), 0); err != nil {
		return ""
	}
	path := windows.UTF16ToString(buf)
	if share, ok := strings.CutPrefix(path, `\\?\UNC\`); ok {
		return `\\` + share
	}
	return strings.TrimPrefix(path, `\\?\`)
}
