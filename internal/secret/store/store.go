// Package store keeps secrets, tokens and logins on disk, encrypted with age.
//
// Each entry is a file that is replaced atomically, so readers take no lock and a crash leaves either the old entry or
// the new one. docs/credentials/secrets.md describes the format. No error contains an entry's data.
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

// A Kind is a namespace for entries.
type Kind string

// The kinds of entry.
const (
	Secret Kind = "secret" // from postern secret set
	Token  Kind = "token"  // OAuth tokens and cookies
	Login  Kind = "login"  // captured from an agent's sign-in
)

var kinds = []Kind{Secret, Token, Login}

// A Store is one user's secret store. It is safe for concurrent use, also by several processes. It caches its key, so a
// Store that has been read can still be written if the keyring is locked later.
type Store struct {
	dir     string
	environ []string
	key     atomic.Pointer[age.X25519Identity] // the key that was last loaded
}

// Open returns the store that HOME and XDG_STATE_HOME in env lead to. env also names the session bus, for the keyring.
// Open does no I/O.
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

// absent is the only error of this package that matches fs.ErrNotExist.
type absent struct {
	kind Kind
	name string
}

func (a absent) Error() string      { return fmt.Sprintf("the store has no %s %q", a.kind, a.name) }
func (absent) Is(target error) bool { return target == fs.ErrNotExist }

// failure does not wrap err, so that a missing key file or socket can't be mistaken for a missing entry.
func failure(verb string, err error) error {
	if err == nil {
		return nil
	}
	return errors.New("can't " + verb + " the secret store: " + err.Error())
}

// fileName returns a safe file name for an entry's name, whatever its characters and length.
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

// Prepare loads or creates the key, and tests the write lock. Call it before getting a token that would be lost if Put
// failed.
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
		// A damaged entry is replaced, but one that a newer postern wrote is not.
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

// List returns the sorted names of a kind's entries. It needs no key. If some entries can't be read, it returns the
// other names along with an error.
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

// files returns the paths of a kind's entries, and ignores other files in that directory.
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
