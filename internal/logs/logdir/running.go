package logdir

import (
	"errors"
	"io/fs"
	"os"
	"syscall"
	"time"

	"github.com/postern/postern/internal/util/platform"
)

// startTime is far longer than a run takes between creating its log and writing the first record.
const startTime = time.Minute

// Running reports whether a postern process is writing the log. It returns true if it can't tell.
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
	// Testing the lock takes it briefly, which would make a writer that is just starting give up. A writer
	// locks before it writes, so only a log that is not empty is safe to test.
	if info.Size() == 0 {
		return time.Since(info.ModTime()) < startTime
	}
	return platform.IsLocked(f)
}

// open opens a log for reading, without blocking if the path is a FIFO.
func open(path string) (*os.File, error) {
	return platform.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
}
