package store

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"filippo.io/age"

	"github.com/postern/postern/internal/secret/keyring"
	"github.com/postern/postern/internal/util/atomicfile"
	"github.com/postern/postern/internal/util/platform"
	"github.com/postern/postern/internal/util/textfile"
)

const (
	// The keyring item has this service, and the public key as its account. A new key therefore can't replace an older
	// one, or another store's.
	keyringService = "postern"
	publicLabel    = "# public key: "
)

var errNoKeyFile = errors.New("is missing")

// A keyFile is an age identity file that says which key the store uses. It is written once, before any entry.
type keyFile struct {
	public  string
	private string // empty if the keyring has it
}

func (s *Store) keyPath() string { return filepath.Join(s.dir, "key") }

func (s *Store) readKeyFile() (keyFile, error) {
	path := s.keyPath()
	raw, err := textfile.Read(path, maxFileSize)
	if errors.Is(err, fs.ErrNotExist) {
		return keyFile{}, fmt.Errorf("%s %w; %s", path, errNoKeyFile, s.lostKeyAdvice())
	} else if err != nil {
		return keyFile{}, err
	}
	first, rest, _ := strings.Cut(string(raw), "\n")
	if _, err := cutVersion(path, strings.TrimPrefix(first, "# ")); err != nil {
		return keyFile{}, err
	}
	second, private, _ := strings.Cut(rest, "\n")
	k := keyFile{strings.TrimPrefix(second, publicLabel), strings.TrimSpace(private)}
	if _, err := age.ParseX25519Recipient(k.public); err != nil {
		return keyFile{}, damaged(path)
	}
	if remedy, open := platform.OpenToOthers(path); open && k.private != "" {
		return keyFile{}, fmt.Errorf("its key is open to other users; run: %s", remedy)
	}
	return k, nil
}

func (s *Store) lostKeyAdvice() string {
	return "restore it, or to start an empty store, move " + s.dir + " away"
}

// KeyPlace reports where the key is, without fetching it: in the keyring, or in file. Both results are zero if the
// store has no key yet.
func (s *Store) KeyPlace() (inKeyring bool, file string, err error) {
	used := s.mayHaveEntries() // checked first, because the key is written before any entry
	switch k, err := s.readKeyFile(); {
	case errors.Is(err, errNoKeyFile) && !used:
		return false, "", nil
	case err != nil:
		return false, "", failure("read", err)
	case k.private == "":
		return true, "", nil
	}
	return false, s.keyPath(), nil
}

// loadKey returns the store's key. It reads the key file on each call, because the store may have been replaced.
func (s *Store) loadKey() (*age.X25519Identity, error) {
	k, err := s.readKeyFile()
	if err != nil {
		return nil, err
	}
	if key := s.key.Load(); key != nil && key.Recipient().String() == k.public {
		return key, nil
	}
	place := s.keyPath()
	if k.private == "" {
		private, err := keyring.Default.Get(s.environ, keyringService, k.public)
		if errors.Is(err, keyring.ErrNoItem) {
			return nil, fmt.Errorf("its key is gone from the keyring; %s", s.lostKeyAdvice())
		} else if err != nil {
			return nil, fmt.Errorf("its key is in the keyring, but %w", err)
		}
		place, k.private = "the keyring", strings.TrimSpace(string(private))
	}
	key, err := age.ParseX25519Identity(k.private)
	if err != nil || key.Recipient().String() != k.public {
		return nil, fmt.Errorf("its key in %s is damaged; %s", place, s.lostKeyAdvice())
	}
	s.key.Store(key)
	return key, nil
}

func (s *Store) loadOrMakeKey() (*age.X25519Identity, error) {
	if key, err := s.loadKey(); !errors.Is(err, errNoKeyFile) {
		return key, err
	}
	err := s.writing(func() error {
		// Another process may have made the key meanwhile. If there are entries, the key is lost, and a new one would
		// not open them.
		if _, err := os.Lstat(s.keyPath()); errors.Is(err, fs.ErrNotExist) && !s.mayHaveEntries() {
			return s.makeKey()
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return s.loadKey()
}

func (s *Store) mayHaveEntries() bool {
	for _, kind := range kinds {
		if paths, err := s.files(kind); err != nil || paths != nil {
			return true
		}
	}
	return false
}

// makeKey creates the key. It writes the file last, so that a crash leaves at most an unused item in the keyring.
func (s *Store) makeKey() error {
	key, err := age.GenerateX25519Identity()
	if err != nil {
		return err
	}
	public := key.Recipient().String()
	text := fmt.Sprintf("# %s %d\n%s%s\n", magic, version, publicLabel, public)
	err = keyring.Default.Add(s.environ, keyringService, public, "Key of postern's secret store in "+strings.ToValidUTF8(s.dir, "?"), []byte(key.String()))
	if errors.Is(err, keyring.ErrNone) {
		text += key.String() + "\n"
	} else if err != nil {
		return fmt.Errorf("%w\n  to keep the key in a file instead, run this once with DBUS_SESSION_BUS_ADDRESS=none", err)
	}
	return atomicfile.WriteDurably(s.keyPath(), []byte(text), 0o600)
}
