package project

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/postern/postern/internal/util/atomicfile"
)

const formatVersion = 1

// A TrustStore is a directory with one record for each policy file that the user has approved.
type TrustStore struct{ Dir string }

type record struct {
	V      int       `json:"v"`
	Path   string    `json:"path"`
	Digest string    `json:"digest"`
	Time   time.Time `json:"time"`
}

func (s TrustStore) file(path string) string {
	return filepath.Join(s.Dir, fmt.Sprintf("%x.json", sha256.Sum256([]byte(path))))
}

// Has reports whether path was ever trusted and not revoked since.
func (s TrustStore) Has(path string) bool {
	_, err := os.Lstat(s.file(path))
	return err == nil
}

// Digest returns the digest that was approved for path, or "" if none was.
func (s TrustStore) Digest(path string) (string, error) {
	data, err := os.ReadFile(s.file(path))
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	} else if err != nil {
		return "", err
	}
	var r record
	err = json.Unmarshal(data, &r)
	switch {
	case r.V > formatVersion:
		return "", fmt.Errorf("the trust record for %s has format %d, which needs a newer postern", path, r.V)
	case err != nil || r.Path != path || r.Digest == "":
		return "", fmt.Errorf("the trust record for %s is damaged; run postern trust again", path)
	}
	return r.Digest, nil
}

// Approve records that path may be used while its content has this digest.
func (s TrustStore) Approve(path, digest string) error {
	return s.ApproveEdit(path, digest, func() error { return nil })
}

// ApproveEdit is Approve for content that edit puts in place. It does not call
// edit unless there is room for the record, and keeps the old record if edit fails.
func (s TrustStore) ApproveEdit(path, digest string, edit func() error) error {
	data, err := json.Marshal(record{formatVersion, path, digest, time.Now().UTC().Truncate(time.Second)})
	if err != nil {
		return err
	}
	return atomicfile.WriteAfter(s.file(path), append(data, '\n'), 0o600, edit)
}

// Revoke forgets path.
func (s TrustStore) Revoke(path string) error { return os.Remove(s.file(path)) }
