package logdir

import (
	"errors"
	"io/fs"
	"os"
	"syscall"
	"time"

	"github.com/postern/postern/internal/util/platform"
)

// startTime is well over what a run takes from creating its log to the first record.
const startTime = time.Minute

// Running reports whether a postern is writing the log, or may be.
func (l Log) Running() bool {
	f, err := open(l.Path)
	if err != nil {
		return !errors.Is(err, fs.ErrNotExist)
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return true
	}
	// A writer locks before it writes, and gives up if it can't: so an empty log is never probed.
	if info.Size() == 0 {
		return time.Since(info.ModTime()) < startTime
	}
	return platform.IsLocked(f)
}

// open does not wait on a FIFO that has a log's name.
func open(path string) (*os.File, error) {
	return platform.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
}
