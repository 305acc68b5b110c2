package cli

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/logs/logdir"
	"github.com/postern/postern/internal/util/textfile"
	"github.com/postern/postern/internal/workspace/project"
)

// clockSlack allows for file systems with coarse timestamps.
const clockSlack = 2 * time.Second

// A logSource lists the log files that the flags selected.
type logSource struct {
	logs []logdir.Log
	run  string // the full ID, if --run was given
	// dir is the workspace's log directory, and known lists every log in it. Both are empty with --file.
	dir   string
	known []logdir.Log

	seen   map[string]bool // the paths that are not new
	listed time.Time       // the directory's modification time, set once a listing is known to be later than that
}

// workspaceLogs lists the logs of this workspace, which may have none.
func workspaceLogs() (*project.Project, []logdir.Log, error) {
	p, err := project.Find()
	if err != nil {
		return nil, nil, err
	}
	logs, err := logdir.List(p.LogDir())
	if len(logs) == 0 && os.Getenv("POSTERN_RUN") != "" {
		err = errors.New("logs can't be seen from inside the sandbox\n  for what was blocked in this run: postern why")
	}
	return p, logs, err
}

func findLogs(file, run string, since time.Time, follow bool) (s logSource, err error) {
	if file != "" {
		if s.logs = []logdir.Log{{Path: file}}; run != "" {
			s.run, err = findRunInFile(file, run)
		}
		return s, err
	}
	p, logs, err := workspaceLogs()
	if err != nil {
		return s, err
	} else if len(logs) == 0 && (!follow || run != "") {
		return s, fmt.Errorf("no run has been logged in %s; for a run with --log, use --file", p.Root)
	}
	s.dir, s.known, s.seen = p.LogDir(), logs, map[string]bool{}
	if run != "" {
		ids := make([]string, len(logs))
		for i, log := range logs {
			ids[i] = log.Run
		}
		if s.run, err = pickRun(ids, run, "this workspace"); err != nil {
			return s, fmt.Errorf("%w\n  to list the runs: postern runs", err)
		}
	}
	for i, log := range logs {
		s.seen[log.Path] = true
		var chosen bool
		switch {
		case run != "":
			chosen = log.Run == s.run
		case since.IsZero():
			chosen = i == len(logs)-1 || follow && log.Running()
		default:
			info, err := os.Stat(log.Path)
			chosen = err == nil && info.ModTime().After(since.Add(-clockSlack)) || follow && log.Running()
		}
		if chosen {
			s.logs = append(s.logs, log)
		}
	}
	return s, nil
}

// newLogs returns the logs that have appeared in the directory since the last call. It finds none with
// --file or --run.
func (s *logSource) newLogs() (news []logdir.Log, err error) {
	if s.dir == "" || s.run != "" {
		return nil, nil
	}
	if info, err := os.Stat(s.dir); err == nil && info.ModTime().Equal(s.listed) {
		return nil, nil
	} else if err == nil && time.Since(info.ModTime()) > clockSlack {
		s.listed = info.ModTime()
	}
	logs, err := logdir.List(s.dir)
	for _, log := range logs {
		if !s.seen[log.Path] {
			s.seen[log.Path], news = true, append(news, log)
		}
	}
	return news, err
}

func findRunInFile(path, prefix string) (string, error) {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return "", fmt.Errorf("--run reads the file twice, and %s is not a regular file", path)
	}
	f, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer f.Close()
	var ids []string
	for rec, err := range audit.Read(f) {
		if err != nil && !isDamage(err) {
			return "", err
		} else if err == nil && (ids == nil || ids[len(ids)-1] != rec.Run) {
			ids = append(ids, strings.Clone(rec.Run))
		}
	}
	return pickRun(ids, prefix, path)
}

// pickRun returns the ID that equals prefix, or else the only one that starts with it.
func pickRun(ids []string, prefix, where string) (string, error) {
	ids = slices.DeleteFunc(ids, func(id string) bool { return !strings.HasPrefix(id, prefix) })
	slices.Sort(ids)
	switch ids = slices.Compact(ids); {
	case len(ids) == 0:
		return "", fmt.Errorf("%s has no run %.32q", where, prefix)
	case len(ids) == 1 || ids[0] == prefix:
		return ids[0], nil
	}
	return "", fmt.Errorf("%d runs start with %.32q, such as %s and %s; give more of the id",
		len(ids), prefix, textfile.Printable(ids[0]), textfile.Printable(ids[1]))
}

func isDamage(err error) bool {
	_, ok := errors.AsType[*audit.DamageError](err)
	return ok
}
