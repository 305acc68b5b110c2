package logdir

import (
	"encoding/binary"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/postern/postern/internal/util/platform"
	"github.com/postern/postern/policy"
)

const (
	// sweepFile stores the state of the current sweep, or of the last one.
	sweepFile = ".sweep"
	// sweepEvery is the least time between two sweeps with the same settings.
	sweepEvery = time.Hour
)

// Prune deletes the logs in dir that were last written more than MaxAge ago, and then the oldest until the
// rest fit in MaxSize. It keeps logs that are being written, and the log of the previous run. The caller's
// own log must be open.
//
// Prune saves its progress, so the process may exit at any moment and the next call continues. For an hour
// after a sweep has finished, a call with the same settings reads only one file. A log that can't be read or
// deleted is left for the next sweep.
func Prune(dir string, limits policy.Retention) {
	p, ok := startPruner(dir, limits)
	if !ok {
		return
	}
	defer p.close()
	for !p.sweep.Done {
		p.step()
	}
}

// A pruner runs a sweep over a directory, and saves its state after each step.
type pruner struct {
	dir, saved *os.File
	sweep      sweep
}

// startPruner reports false if no sweep is due, or another process is running one.
func startPruner(dir string, limits policy.Retention) (*pruner, bool) {
	p := &pruner{}
	// Continue without the state file if it can't be created: on a full disk, pruning is needed most.
	if f, err := platform.OpenFile(filepath.Join(dir, sweepFile), os.O_RDWR|os.O_CREATE|platform.NoFollow, 0o600); err == nil {
		if p.saved = f; errors.Is(platform.TryLock(f), platform.ErrLocked) {
			p.close()
			return nil, false
		}
		_ = binary.Read(f, binary.LittleEndian, &p.sweep) // a short file leaves it zero
	}
	s, now := &p.sweep, time.Now()
	age := now.Sub(time.UnixMicro(s.Began))
	if s.Format != sweepFormat || s.MaxAge != limits.MaxAge || s.MaxSize != limits.MaxSize || age < 0 || s.Done && age > sweepEvery {
		*s = newSweep(limits, now)
	}
	if !s.Done {
		if p.dir, _ = os.Open(dir); p.dir != nil {
			return p, true
		}
	}
	p.close()
	return nil, false
}

func (p *pruner) close() {
	p.dir.Close()
	p.saved.Close()
}

// step sweeps one batch of names.
func (p *pruner) step() {
	names, err := p.nextNames()
	switch {
	case errors.Is(err, io.EOF):
		p.sweep.endPass()
	case err != nil:
		p.sweep.Done = true
	}
	for _, name := range names {
		log, ok := parseName(p.dir.Name(), name)
		// A file with a name such as "…-k3x9q2ab.copy.jsonl" was made by the user, so leave it.
		if !ok || log.Run == "" || strings.Trim(log.Run, "abcdefghijklmnopqrstuvwxyz0123456789") != "" {
			continue
		}
		if info, err := os.Lstat(log.Path); err == nil && info.Mode().IsRegular() && p.sweep.shouldDelete(log, info) && !log.Running() {
			os.Remove(log.Path)
		}
	}
	p.save()
}

func (p *pruner) save() {
	if data, err := binary.Append(nil, binary.LittleEndian, &p.sweep); err == nil {
		// A single write within one page is atomic, even if the process is killed.
		_, _ = p.saved.WriteAt(data, 0)
	}
}
