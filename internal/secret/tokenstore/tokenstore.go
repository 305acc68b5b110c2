// Package tokenstore keeps a credential's tokens or cookies between runs: in the
// local secret store, or in the database that a gateway's replicas share.
package tokenstore

import (
	"context"
	"errors"
	"fmt"
	"io/fs"

	"github.com/postern/postern/internal/secret/store"
	"github.com/postern/postern/policy"
)

// A Database is storage that several replicas share. It is an interface so that
// the broker does not link a PostgreSQL driver. broker.TokenStore documents the methods.
type Database interface {
	Get(kind, name string) ([]byte, error)
	Lock(ctx context.Context, kind, name string) (Writer, error)
	CheckWritable() error
	Failure() error
}

// A Writer holds an entry's lock until Unlock.
type Writer = interface {
	Put([]byte) error
	Delete() error
	Unlock()
}

// A Database returns these errors when it works but the entry can't be used.
var (
	ErrNewer    = errors.New("an entry in the database was written by a newer postern; upgrade this one")
	ErrForged   = errors.New("an entry in the database is damaged, or was not written with the key")
	ErrLockLost = errors.New("another replica has taken over its lock in the database")
)

// An Entry is the place of one credential's tokens or cookies.
type Entry interface {
	// Get returns the data. The error is fs.ErrNotExist if there is none.
	Get() ([]byte, error)
	Has() (bool, error)
	// Prepare returns the reason why a write would fail, or nil.
	Prepare() error
	Lock(context.Context) (Writer, error)
}

// Open returns the entry of a credential, in db or, if db is nil, in the secret store. It does no I/O. The entry is
// named after the policy file and the credential's label, so that logout still finds it after the block is edited. In
// the database the name omits the file, whose path may differ between machines.
func Open(kind string, c *policy.Credential, environ []string, db Database) (Entry, error) {
	if db != nil {
		return shared{db, kind, c.Name}, nil
	}
	s, err := store.Open(environ)
	if err != nil {
		return nil, err
	}
	return local{s, fmt.Sprintf("%s %s %s", kind, c.Name, c.Rule.Position().Path)}, nil
}

// IsNewer reports whether an error from Get means that a later version of postern wrote the entry.
func IsNewer(err error) bool { return errors.Is(err, store.ErrNewer) || errors.Is(err, ErrNewer) }

// IsDamaged reports whether an error from Get means that the entry can't be authenticated.
func IsDamaged(err error) bool { return errors.Is(err, store.ErrDamaged) || errors.Is(err, ErrForged) }

type outage struct{ error }

// IsOutage reports whether an error from Get means that the database is unavailable.
func IsOutage(err error) bool { return errors.As(err, new(outage)) }

type local struct {
	store *store.Store
	name  string
}

func (l local) Get() ([]byte, error) { return l.store.Get(store.Token, l.name) }
func (l local) Has() (bool, error)   { return l.store.Has(store.Token, l.name) }
func (l local) Prepare() error       { return l.store.Prepare() }

func (l local) Lock(ctx context.Context) (Writer, error) {
	unlock, err := l.store.Lock(ctx, store.Token, l.name)
	return localWriter{l, unlock}, err
}

type localWriter struct {
	local
	unlock func()
}

func (w localWriter) Put(data []byte) error { return w.store.Put(store.Token, w.name, data) }
func (w localWriter) Delete() error         { return w.store.Delete(store.Token, w.name) }
func (w localWriter) Unlock()               { w.unlock() }

type shared struct {
	db         Database
	kind, name string
}

func (s shared) Get() ([]byte, error) {
	data, err := s.db.Get(s.kind, s.name)
	if err != nil && !errors.Is(err, fs.ErrNotExist) && !IsNewer(err) && !IsDamaged(err) {
		err = outage{err}
	}
	return data, err
}

func (s shared) Has() (bool, error) {
	_, err := s.Get()
	if IsOutage(err) {
		return false, err
	}
	return !errors.Is(err, fs.ErrNotExist), nil
}

func (s shared) Prepare() error { return s.db.CheckWritable() }

func (s shared) Lock(ctx context.Context) (Writer, error) { return s.db.Lock(ctx, s.kind, s.name) }
