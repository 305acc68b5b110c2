//go:build linux && (amd64 || arm64)

package tracer

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// A call is a system call of a traced thread. An older call such as unlink is given as its *at form.
type call struct {
	tid    int
	number int64
	args   [6]uint64
	// flags is the register that holds the flags of an open.
	flags func(*unix.PtraceRegs) *uint64
	// rewritten says that the tracer has changed that register.
	rewritten bool
}

// path returns the absolute path that arguments i and i+1 name, as a directory descriptor and
// a string. Symbolic links are resolved in all but the last element. It returns "" on failure.
func (c call) path(i int) string {
	memory, err := os.Open(fmt.Sprintf("/proc/%d/mem", c.tid))
	if err != nil {
		return ""
	}
	defer memory.Close()
	var buffer [unix.PathMax]byte
	n, _ := memory.ReadAt(buffer[:], int64(c.args[i+1])) // The read may run into an unmapped page.
	dir, name := filepath.Split(strings.TrimRight(unix.ByteSliceToString(buffer[:n]), "/"))
	if fd := int32(c.args[i]); !filepath.IsAbs(dir) && fd == unix.AT_FDCWD {
		dir = fmt.Sprintf("/proc/%d/cwd/%s", c.tid, dir)
	} else if !filepath.IsAbs(dir) {
		dir = fmt.Sprintf("/proc/%d/fd/%d/%s", c.tid, fd, dir)
	}
	if dir, err = filepath.EvalSymlinks(dir); err != nil || name == "" || name == "." || name == ".." {
		return ""
	}
	return filepath.Join(dir, name)
}

// warn writes a line to the standard error of a traced process.
func warn(pid int, format string, args ...any) {
	process, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return
	}
	defer unix.Close(process)
	if stderr, err := unix.PidfdGetfd(process, unix.Stderr, 0); err == nil {
		_, _ = unix.Write(stderr, fmt.Appendf(nil, "postern: "+format+"\n", args...))
		_ = unix.Close(stderr)
	}
}
