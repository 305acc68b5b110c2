// Package store keeps secrets, tokens and logins on disk, encrypted with age.
//
// Each entry is a file that is replaced in one step, so readers take no lock
// and a crash leaves the old entry or the new. docs/credentials/secrets.md has the format.
// No error holds an entry's data.
package store

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"

	"filippo.io/age"

	"github.com/postern/postern/internal/util/atomicfile"
	"github.com/postern/postern/internal/util/environ"
)

// A Kind is a set of names of its own.
type Kind string

// The kinds of entry.
const (
	Secret Kind = "secret" // from postern secret set
	Token  Kind = "token"  // from an authorization server
	Login  Kind = "login"  // captured from an agent's sign-in
)

var kinds = []Kind{Secret, Token, Login}

// A Store is safe for concurrent use, by several processes too. It asks the
// keyring once, so one that has read can write even if the keyring locks meanwhile.
type Store struct {
	dir     string
	environ []string
	key     atomic.Pointer[age.X25519Identity] // the last that the keyring gave
}

// Open touches nothing. HOME and XDG_STATE_HOME in env say where the store is,
// and its session bus where the keyring is.
func Open(env []string) (*Store, error) {
	home, _ := environ.Lookup(env, "HOME")
	state, _ := environ.Lookup(env, "XDG_STATE_HOME")
	if !filepath.IsAbs(state) {
		state = filepath.Join(home, ".local/state")
	}
	if !filepath.IsAbs(state) {
		return nil, errors.New("the secret store can't be found: HOME must be set to an absolute path")
	}
	return &Store{dir: filepath.Join(state, "postern", "store"), environ: env}, nil
}

// absent is the only error of this package that is fs.ErrNotExist.
type absent struct {
	kind Kind
	name string
}

func (a absent) Error() string      { return fmt.Sprintf("the store has no %s %q", a.kind, a.name) }
func (absent) Is(target error) bool { return target == fs.ErrNotExist }

// failure wraps nothing, so that a missing key or socket can't pass for a missing entry.
func failure(verb string, err error) error {
	if err == nil {
		return nil
	}
	return errors.New("can't " + verb + " the secret store: " + err.Error())
}

// fileName is safe for any name, of any length.
func fileName(name string) string {
	sum := sha256.Sum256([]byte(name))
	return hex.EncodeToString(sum[:])
}

func (s *Store) kindDir(kind Kind) string { return filepath.Join(s.dir, string(kind)) }

func (s *Store) path(kind Kind, name string) string {
	return filepath.Join(s.kindDir(kind), fileName(name))
}

// Get returns an entry. The error is fs.ErrNotExist if there is none, and only then.
func (s *Store) Get(kind Kind, name string) ([]byte, error) {
	e, err := readEntry(s.path(kind, name))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, absent{kind, name}
	} else if err != nil {
		return nil, unreadable(err)
	}
	key, err := s.loadKey()
	if err != nil {
		return nil, failure("read", err)
	}
	data, err := e.open(key, kind, name)
	if err != nil {
		return nil, unreadable(err)
	}
	return data, nil
}

func unreadable(entryErr error) error { return fmt.Errorf("can't read the secret store: %w", entryErr) }

// Prepare fetches or makes the key and tries the writer's lock. It is for a
// caller that is about to get something that would be lost if Put failed.
func (s *Store) Prepare() error {
	_, err := s.loadOrMakeKey()
	if err == nil {
		err = s.writing(func() error { return nil })
	}
	return failure("write to", err)
}

// Put replaces an entry, and returns once it would survive a power cut.
func (s *Store) Put(kind Kind, name string, data []byte) error {
	key, err := s.loadOrMakeKey()
	if err != nil {
		return failure("write to", err)
	}
	sealed, err := seal(key, kind, name, data)
	if err != nil {
		return failure("write to", err)
	}
	return failure("write to", s.writing(func() error {
		// A damaged entry is replaced, but one that a newer postern can read is not.
		if _, err := readEntry(s.path(kind, name)); errors.Is(err, ErrNewer) {
			return err
		}
		return atomicfile.WriteDurably(s.path(kind, name), sealed, 0o600)
	}))
}

// Delete removes an entry, if it is there. It needs no key.
func (s *Store) Delete(kind Kind, name string) error {
	if has, err := s.Has(kind, name); !has {
		return err
	}
	err := s.writing(func() error { return atomicfile.RemoveDurably(s.path(kind, name)) })
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return failure("write to", err)
}

// Has reports whether an entry is there. It needs no key.
func (s *Store) Has(kind Kind, name string) (bool, error) {
	_, err := os.Lstat(s.path(kind, name))
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return err == nil, failure("read", err)
}

// List returns the names of a kind, sorted. It needs no key. With an error for
// the entries that can't be read, it still returns the others.
func (s *Store) List(kind Kind) ([]string, error) {
	paths, err := s.files(kind)
	var names []string
	for _, path := range paths {
		switch e, problem := readEntry(path); {
		case errors.Is(problem, fs.ErrNotExist): // removed meanwhile
		case problem != nil:
			err = errors.Join(err, problem)
		case s.path(e.kind, e.name) != path:
			err = errors.Join(err, damaged(path))
		default:
			names = append(names, e.name)
		}
	}
	slices.Sort(names)
	return names, failure("read", err)
}

// files returns the paths of a kind's entries, and nothing else that lies there.
func (s *Store) files(kind Kind) ([]string, error) {
	entries, err := os.ReadDir(s.kindDir(kind))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	var paths []string
	for _, e := range entries {
		if len(e.Name()) == 2*sha256.Size && strings.Trim(e.Name(), "0123456789abcdef") == "" {
			paths = append(paths, filepath.Join(s.kindDir(kind), e.Name()))
		}
	}
	return paths, err
}
