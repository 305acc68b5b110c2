package snapshot

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"
)

// endTimeout bounds the check at the end of a run, since a pipe among the objects would make git wait for ever.
const endTimeout = 3 * time.Second

// A Recording is a run in progress whose snapshot has been taken.
type Recording struct {
	Run
	// Linked is how many bytes of objects this run saved as hard links. Unlike a copy, a link is damaged by a
	// write to the original.
	Linked int64
	// Skipped is how many bytes of objects could not be saved at all.
	Skipped int64

	store  Store
	latest latest
}

// latest describes the most recent snapshot, which a run reuses if the repository has not changed since.
type latest struct {
	Snapshot string
	GitDir   string
	Stamps   stamps
	Racy     bool // a file changed too close to the scan for its stamp to be trusted
	Skipped  int64
}

func (l latest) isCurrent() bool { return !l.Racy && l.Stamps.areCurrent() }

// Begin records the repository in gitDir for the run with an ID. It returns nil if there is no repository.
func (s Store) Begin(id, gitDir string) (*Recording, error) {
	if _, err := os.Lstat(filepath.Join(gitDir, "HEAD")); errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	lock, err := s.lock()
	if err != nil {
		return nil, err
	}
	defer lock.Close()
	r := &Recording{Run: Run{ID: id, Time: time.Now(), Outcome: Unknown}, store: s}
	if r.latest, err = s.loadLatest(); err != nil || r.latest.GitDir != gitDir || !r.latest.isCurrent() {
		// A file vanishes if git repacks meanwhile.
		for range 3 {
			if err = r.take(gitDir); !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, errReftable) {
				break
			}
		}
		if err != nil {
			return nil, err
		}
	}
	r.snapshot, r.Skipped = r.latest.Snapshot, r.latest.Skipped
	return r, s.addRun(r.Run)
}

func (r *Recording) take(gitDir string) error {
	began := time.Now()
	scan := scanner{withObjects: true}
	if scan.scanAll(gitDir); scan.err != nil {
		return scan.err
	} else if scan.found == nil {
		return &fs.PathError{Op: "open", Path: gitDir, Err: errIrregular}
	}
	p := pool{dir: r.store.path(poolDir)}
	for _, repo := range scan.found {
		if err := p.addAll(repo); err != nil {
			return err
		}
	}
	if err := r.store.saveSnapshot(r.ID, scan.found); err != nil {
		return err
	}
	r.Linked = p.linked
	r.latest = latest{Snapshot: r.ID, GitDir: gitDir, Stamps: scan.stamps, Racy: scan.stamps.areRacy(began), Skipped: p.skipped}
	return r.store.saveLatest(r.latest)
}

// End finds and records the run's outcome. It starts git only if the refs or the object directories have changed.
func (r *Recording) End() Outcome {
	before := r.store.runPath(r.Run)
	if r.latest.isCurrent() {
		r.Outcome = Unchanged
	} else if snap, err := r.store.loadSnapshot(r.snapshot); err == nil {
		r.Outcome = r.store.outcomeSince(snap)
	}
	_ = os.Rename(before, r.store.runPath(r.Run)) // an outcome that stays unknown is found again by Plan
	return r.Outcome
}

// outcomeSince returns the worst outcome among a snapshot's repositories.
func (s Store) outcomeSince(snap snapshot) Outcome {
	ctx, cancel := context.WithTimeout(context.Background(), endTimeout)
	defer cancel()
	severity := []Outcome{Unchanged, Changed, Unknown, Rewritten, Lost, Deleted}
	worst := 0
	for i, then := range snap {
		outcome := s.outcomeOf(ctx, then)
		if outcome == Deleted && i > 0 {
			outcome = Lost // it was only a submodule
		}
		worst = max(worst, slices.Index(severity, outcome))
	}
	return severity[worst]
}

func (s Store) outcomeOf(ctx context.Context, then *repository) Outcome {
	var scan scanner
	now := scan.scanOne(then.Dir)
	switch {
	case scan.err != nil:
		return Unknown
	case len(then.tips(isUserRef)) == 0:
		return Unchanged
	case now.Checkouts[mainCheckout].Head == "":
		return Deleted
	}
	git, err := s.newScratch(ctx, then)
	if err != nil {
		return Unknown
	}
	defer git.remove()
	git.Objects = filepath.Join(then.Dir, "objects")
	work := sortedKeys(then.tips(isUserRef))
	switch lost := git.lostCommits(then, now); {
	case ctx.Err() != nil:
		return Unknown
	case lost && git.reaches(work, work):
		return Rewritten
	case lost:
		return Lost
	case maps.Equal(then.Refs, now.Refs) && slices.Equal(then.Stash, now.Stash):
		return Unchanged
	}
	return Changed
}
