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
	// sweepFile holds the sweep that is under way, or the last one.
	sweepFile = ".sweep"
	// sweepEvery is how long a finished sweep stands.
	sweepEvery = time.Hour
)

// Prune deletes the logs in dir that were last written over MaxAge ago, and the
// oldest ones until the rest fit in MaxSize. It spares those that are being
// written, and the run before the caller's own, whose log must be open.
//
// The process may exit at any moment: the next call goes on from there. For an
// hour after a sweep has finished, a call with the same limits reads one file.
// What can't be read or deleted is left for the next sweep.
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

// A pruner takes a sweep through a directory, and saves it after each step.
type pruner struct {
	dir, saved *os.File
	sweep      sweep
}

// startPruner reports false if no sweep is due, or another process is at it.
func startPruner(dir string, limits policy.Retention) (*pruner, bool) {
	p := &pruner{}
	// On a full disk there may be no such file, and the sweep is all the more needed.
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
		log, ok := named(p.dir.Name(), name)
		// A name such as "…-k3x9q2ab.copy.jsonl" is the user's.
		if !ok || log.Run == "" || strings.Trim(log.Run, "abcdefghijklmnopqrstuvwxyz0123456789") != "" {
			continue
		}
		if info, err := os.Lstat(log.Path); err == nil && info.Mode().IsRegular() && p.sweep.condemns(log, info) && !log.Running() {
			os.Remove(log.Path)
		}
	}
	p.save()
}

func (p *pruner) save() {
	if data, err := binary.Append(nil, binary.LittleEndian, &p.sweep); err == nil {
		// One write within a page is whole or not made at all, however the process ends.
		_, _ = p.saved.WriteAt(data, 0)
	}
}
