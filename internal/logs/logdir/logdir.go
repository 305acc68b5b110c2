// Package logdir manages the directory that holds a workspace's logs, one file per run. It names, lists,
// summarizes, follows and prunes them.
package logdir

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"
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
