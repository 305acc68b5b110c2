package store

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/postern/postern/internal/secret/keyring"
	"github.com/postern/postern/internal/util/atomicfile"
	"github.com/postern/postern/internal/util/platform"
)

const (
	// The longest that a writer takes is one call to the keyring.
	writeTimeout = 3 * keyring.Timeout
	maxPause     = 25 * time.Millisecond
)

// Lock keeps out every other Lock of the entry, in any goroutine or process,
// until unlock is called or the process dies. It is for reading, deciding and
// writing as one step; Get and Put don't heed it. If ctx ends first, its error is returned.
func (s *Store) Lock(ctx context.Context, kind Kind, name string) (unlock func(), err error) {
	unlock, err = s.lock(ctx, string(kind)+"-"+fileName(name))
	if err != nil && ctx.Err() != nil {
		return nil, ctx.Err()
	}
	return unlock, failure("lock", err)
}

// writing runs write as the store's only writer.
func (s *Store) writing(write func() error) error {
	ctx, cancel := context.WithTimeout(context.Background(), writeTimeout)
	defer cancel()
	unlock, err := s.lock(ctx, "write")
	if errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("another postern has been writing to it for %v; is that one suspended?", writeTimeout)
	} else if err != nil {
		return err
	}
	defer unlock()
	atomicfile.Sweep(s.dir)
	for _, kind := range kinds {
		atomicfile.Sweep(s.kindDir(kind))
	}
	return write()
}

// lock's files are never removed: two holders could then have two files of one name.
func (s *Store) lock(ctx context.Context, name string) (func(), error) {
	dir := filepath.Join(s.dir, "locks")
	if err := atomicfile.MakeDir(dir); err != nil {
		return nil, err
	}
	f, err := os.OpenFile(filepath.Join(dir, name), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	// It polls, since a waiting flock can't be cancelled.
	for pause := time.Millisecond; ctx.Err() == nil; pause = min(2*pause, maxPause) {
		switch err := platform.TryLock(f); {
		case err == nil:
			return sync.OnceFunc(func() {
				// Closing is not enough while a child that is being started shares the file.
				platform.Unlock(f)
				f.Close()
			}), nil
		case !errors.Is(err, platform.ErrLocked):
			f.Close()
			return nil, fmt.Errorf("%s: %w", f.Name(), err)
		}
		select {
		case <-ctx.Done():
		case <-time.After(pause):
		}
	}
	f.Close()
	return nil, ctx.Err()
}
