package store

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"

	"filippo.io/age"

	"github.com/postern/postern/internal/util/textfile"
)

const (
	magic   = "postern-store"
	version = 1
	// maxFileSize is far above any key or token.
	maxFileSize = 16 << 20
)

// Get wraps these errors when an entry's file can't be used.
var (
	ErrNewer   = errors.New("was written by a newer version of postern; upgrade this one")
	ErrDamaged = errors.New("is damaged, or belongs to another name or store")
)

func damaged(path string) error { return fmt.Errorf("%s %w", path, ErrDamaged) }

// cutVersion returns what follows the format's name and version in the first line of a file.
func cutVersion(path, line string) (rest string, err error) {
	after, ok := strings.CutPrefix(line, magic+" ")
	number, rest, _ := strings.Cut(after, " ")
	switch n, err := strconv.Atoi(number); {
	case !ok || err != nil || n < version:
		return "", damaged(path)
	case n > version:
		return "", fmt.Errorf("%s %w", path, ErrNewer)
	}
	return rest, nil
}

// An entry is the content of one file: a heading line followed by an age file. The heading lets the entry be listed
// without the key. It is repeated inside the encrypted data, so that an entry can't be renamed.
type entry struct {
	path   string
	kind   Kind
	name   string
	sealed []byte
}

// heading returns an entry's first line. It is ASCII, so that it does not depend on the version of Unicode.
func heading(kind Kind, name string) []byte {
	return fmt.Appendf(nil, "%s %d %s %+q\n", magic, version, kind, name)
}

func seal(key *age.X25519Identity, kind Kind, name string, data []byte) ([]byte, error) {
	file := bytes.NewBuffer(heading(kind, name))
	w, err := age.Encrypt(file, key.Recipient())
	if err != nil {
		return nil, err
	}
	_, err = w.Write(append(heading(kind, name), data...))
	if err := errors.Join(err, w.Close()); err != nil {
		return nil, err
	}
	if file.Len() > maxFileSize {
		return nil, fmt.Errorf("an entry can have at most %d MiB", maxFileSize>>20)
	}
	return file.Bytes(), nil
}

func readEntry(path string) (entry, error) {
	raw, err := textfile.Read(path, maxFileSize)
	if err != nil {
		return entry{}, err
	}
	line, sealed, _ := bytes.Cut(raw, []byte("\n"))
	rest, err := cutVersion(path, string(line))
	if err != nil {
		return entry{}, err
	}
	kind, quoted, _ := strings.Cut(rest, " ")
	name, err := strconv.Unquote(quoted)
	if err != nil {
		return entry{}, damaged(path)
	}
	return entry{path, Kind(kind), name, sealed}, nil
}

// open decrypts the data, provided that it was encrypted under this kind and name.
func (e entry) open(key *age.X25519Identity, kind Kind, name string) ([]byte, error) {
	r, err := age.Decrypt(bytes.NewReader(e.sealed), key)
	if err != nil {
		return nil, damaged(e.path) // age's errors quote the file
	}
	plain, err := io.ReadAll(r)
	data, ok := bytes.CutPrefix(plain, heading(kind, name))
	if err != nil || !ok {
		return nil, damaged(e.path)
	}
	return data, nil
}
