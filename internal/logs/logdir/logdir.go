// Package logdir manages the directory that holds a workspace's logs, one file per run. It names, lists,
// summarizes, follows and prunes them.
package logdir

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/postern/postern/internal/util/platform"
)

const (
	stampLayout = "20060102T150405.000000Z"
	logSuffix   = ".jsonl"
)

// A Log is the file of one run.
type Log struct {
	Run     string
	Path    string
	Started time.Time
}

// NewPath returns the path in dir for the log of a run that starts now.
func NewPath(dir, run string) string {
	return filepath.Join(dir, time.Now().UTC().Format(stampLayout)+"-"+run+logSuffix)
}

// List returns the logs in dir, the oldest first. It opens none of them.
func List(dir string) ([]Log, error) {
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var logs []Log
	for _, entry := range entries {
		if log, ok := parseName(dir, entry.Name()); ok {
			logs = append(logs, log)
		}
	}
	return logs, nil
}

func parseName(dir, file string) (Log, bool) {
	name, isLog := strings.CutSuffix(file, logSuffix)
	stamp, run, _ := strings.Cut(name, "-")
	started, err := time.Parse(stampLayout, stamp)
	return Log{run, filepath.Join(dir, file), started}, isLog && err == nil
}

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
