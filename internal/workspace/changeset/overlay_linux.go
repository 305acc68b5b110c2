package changeset

import (
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/util/fspath"
)

// onlyPath is the flag that opens a file of any type, only to describe it.
const onlyPath = unix.O_PATH

// openBelow opens a path that has no symbolic link in it.
func openBelow(dir *os.File, name string, flags int) (*os.File, error) {
	fd, err := fspath.OpenBelow(int(dir.Fd()), name, flags)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: name, Err: err}
	}
	return os.NewFile(uintptr(fd), filepath.Join(dir.Name(), name)), nil
}

func ctime(info fs.FileInfo) int64 {
	if stat, ok := info.Sys().(*syscall.Stat_t); ok {
		return stat.Ctim.Nano()
	}
	return 0
}

// syncAll returns once all that was written to f's file system is on the disk.
func syncAll(f *os.File) error { return unix.Syncfs(int(f.Fd())) }

// makeWhiteout marks a name of an overlay's lower layer as deleted.
func makeWhiteout(path string) error {
	return os.NewSyscallError("mknod", unix.Mknod(path, unix.S_IFCHR, 0))
}

func (x *sealer) hasAttribute(p Path, name, value string) bool {
	var buf [128]byte
	n, err := unix.Lgetxattr(filepath.Join(x.Upper(x.root), string(p)), "user.overlay."+name, buf[:])
	return err == nil && (value == "" || string(buf[:n]) == value)
}
