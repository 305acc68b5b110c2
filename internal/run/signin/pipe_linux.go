package signin

import (
	"errors"
	"io/fs"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// makePipe creates a named pipe and opens it. It is opened for writing too, so that
// the reader does not see an end of file after each writer.
func makePipe(dir *os.File, name string) (*os.File, error) {
	if err := unix.Mkfifoat(int(dir.Fd()), name, 0o600); err != nil {
		return nil, err
	}
	fd, err := unix.Openat(int(dir.Fd()), name, unix.O_RDWR|unix.O_NONBLOCK|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	f := os.NewFile(uintptr(fd), name)
	// Another run's sandbox may have put something else there.
	if info, err := f.Stat(); err != nil || info.Mode().Type() != fs.ModeNamedPipe {
		f.Close()
		return nil, errors.New(name + " is not a pipe")
	}
	return f, nil
}

func removePipe(dir *os.File, name string) { _ = unix.Unlinkat(int(dir.Fd()), name, 0) }

// sweepPipes removes the pipes that killed runs have left: those over an hour old with no reader.
func sweepPipes(dir *os.File) {
	const most = 64
	names, _ := dir.Readdirnames(most)
	for _, name := range names {
		var st unix.Stat_t
		if !strings.HasPrefix(name, pipePrefix) || unix.Fstatat(int(dir.Fd()), name, &st, unix.AT_SYMLINK_NOFOLLOW) != nil ||
			st.Mode&unix.S_IFMT != unix.S_IFIFO || time.Since(time.Unix(st.Mtim.Unix())) < time.Hour {
			continue
		}
		if fd, err := unix.Openat(int(dir.Fd()), name, unix.O_WRONLY|unix.O_NONBLOCK|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0); err == nil {
			unix.Close(fd)
		} else if errors.Is(err, unix.ENXIO) {
			_ = unix.Unlinkat(int(dir.Fd()), name, 0)
		}
	}
}
