package changeset

import (
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"
)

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
