package ui

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/logs/index"
	"github.com/postern/postern/internal/logs/logdir"
	"github.com/postern/postern/internal/session/control"
	"github.com/postern/postern/internal/workspace/project"
)

const (
	maxListed = 200
	maxOpen   = 4
)

var errNoRun = errors.New("that run's log is gone")

// A source is a log that the page can show.
type source struct {
	logdir.Log
	live    bool
	command []string // nil until the first event is written
}

type openLog struct {
	path string
	*index.Log
}

// logs tracks the logs that the page can show. The page names a log by its run ID, never by a path.
type logs struct {
	dir  string
	only bool // a file was given with --file, and known holds only that

	mu    sync.Mutex
	known map[string]*source // by run
	open  []openLog          // the most recently used first
}

func newLogs(p *project.Project, file string) (*logs, error) {
	ls := &logs{dir: p.LogDir(), only: file != "", known: map[string]*source{}}
	if !ls.only {
		return ls, nil
	}
	const run = "file"
	ls.known[run] = &source{Log: logdir.Log{Run: run, Path: p.Abs(file)}}
	_, err := ls.read(run)
	return ls, err
}

// list returns the live runs and then the others, each newest first.
func (ls *logs) list(live []control.Status) ([]source, error) {
	var stored []logdir.Log
	if !ls.only {
		var err error
		if stored, err = logdir.List(ls.dir); err != nil {
			return nil, err
		}
		stored = stored[max(0, len(stored)-maxListed):]
		for _, run := range live {
			stored = append(stored, logdir.Log{Run: run.Run, Path: run.Log})
		}
	}
	ls.mu.Lock()
	defer ls.mu.Unlock()
	for _, log := range stored {
		if ls.known[log.Run] == nil {
			ls.known[log.Run] = &source{Log: log}
		}
	}
	var all []source
	for run, s := range ls.known {
		// A run with --log is not in the directory, so keep it known after it has ended.
		if !ls.only && filepath.Dir(s.Path) == ls.dir && !slices.ContainsFunc(stored, func(l logdir.Log) bool { return l.Run == run }) {
			delete(ls.known, run)
			continue
		}
		s.live = slices.ContainsFunc(live, func(r control.Status) bool { return r.Run == run || ls.only && r.Log == s.Path })
		s.describe(ls.only)
		all = append(all, *s)
	}
	slices.SortFunc(all, func(a, b source) int {
		switch {
		case a.live == b.live:
			return b.Started.Compare(a.Started)
		case a.live:
			return -1
		}
		return 1
	})
	return all, nil
}

// describe reads the command and start time from the first event, unless that belongs to an earlier run in
// the same file.
func (s *source) describe(anyRun bool) {
	if s.command != nil {
		return
	}
	if f, err := os.Open(s.Path); err == nil {
		defer f.Close()
		for rec, err := range audit.Read(io.LimitReader(f, 128<<10)) {
			if s.command = []string{}; err == nil && (anyRun || rec.Run == s.Run) {
				s.command, s.Started = append(s.command, rec.Command...), rec.Time
			}
			break
		}
	}
	if s.Started.IsZero() {
		s.Started = time.Now()
	}
}

func (ls *logs) isLive(run string) bool {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	return ls.known[run] != nil && ls.known[run].live
}

// read returns a run's log, and starts to read what has been added to it.
func (ls *logs) read(run string) (*index.Log, error) {
	log, err := ls.find(run)
	if err == nil {
		log.Refresh()
	}
	return log, err
}

func (ls *logs) find(run string) (*index.Log, error) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	s := ls.known[run]
	if s == nil {
		return nil, errNoRun
	}
	found := openLog{path: s.Path}
	if i := slices.IndexFunc(ls.open, func(o openLog) bool { return o.path == s.Path }); i >= 0 {
		found = ls.open[i]
		ls.open = slices.Delete(ls.open, i, i+1)
	} else {
		var err error
		if found.Log, err = index.Open(s.Path); errors.Is(err, fs.ErrNotExist) && !ls.only {
			return nil, errNoRun
		} else if err != nil {
			return nil, err
		}
	}
	if ls.open = slices.Insert(ls.open, 0, found); len(ls.open) > maxOpen {
		ls.open[maxOpen].Close()
		ls.open = slices.Delete(ls.open, maxOpen, maxOpen+1)
	}
	return found.Log, nil
}
