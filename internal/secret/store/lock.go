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
	// writeTimeout bounds the wait for another writer, whose slowest step is one call to the keyring.
	writeTimeout = 3 * keyring.Timeout
	maxPause     = 25 * time.Millisecond
)

// Lock waits for exclusive use of an entry among all goroutines and processes, until unlock is called or the process
// dies. The lock is advisory: Get and Put ignore it. If ctx ends first, Lock returns its error.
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

// lock takes a named file lock. The files are never removed, or two processes could each lock a different file of the
// same name.
func (s *Store) lock(ctx context.Context, name string) (func(), error) {
	dir := filepath.Join(s.dir, "locks")
	if err := atomicfile.MakeDir(dir); err != nil {
		return nil, err
	}
	f, err := os.OpenFile(filepath.Join(dir, name), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	// Poll, because a blocking flock can't be cancelled.
	for pause := time.Millisecond; ctx.Err() == nil; pause = min(2*pause, maxPause) {
		switch err := platform.TryLock(f); {
		case err == nil:
			return sync.OnceFunc(func() {
				// Closing the file would not release the lock while a child process that is being started shares it.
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
