package shareddb

import (
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"fmt"

	"golang.org/x/crypto/chacha20poly1305"

	"github.com/postern/postern/internal/secret"
	"github.com/postern/postern/internal/secret/tokenstore"
)

const (
	sealVersion  = 1
	minKeyLength = 32
	keyIDSize    = 16
	headerSize   = 1 + chacha20poly1305.NonceSizeX
)

// These errors are about one entry, not about the database.
var (
	ErrNewer  = tokenstore.ErrNewer
	ErrForged = tokenstore.ErrForged
)

type key struct {
	aead cipher.AEAD
	id   string // identifies the key without revealing it
}

func newKey(text secret.Value) (key, error) {
	if len(text.Reveal()) < minKeyLength {
		return key{}, fmt.Errorf("the database's key must have at least %d random characters; to make one: openssl rand -base64 32", minKeyLength)
	}
	derived, err := hkdf.Key(sha256.New, []byte(text.Reveal()), nil, "postern database 1", chacha20poly1305.KeySize+keyIDSize)
	if err != nil {
		return key{}, err
	}
	aead, err := chacha20poly1305.NewX(derived[:chacha20poly1305.KeySize])
	return key{aead, hex.EncodeToString(derived[chacha20poly1305.KeySize:])}, err
}

func place(kind Kind, name string) []byte {
	return fmt.Appendf(nil, "%d %+q %+q", sealVersion, kind, name)
}

// seal returns the version, a random nonce and the ciphertext.
func (k key) seal(kind Kind, name string, data []byte) []byte {
	header := make([]byte, headerSize)
	header[0] = sealVersion
	rand.Read(header[1:])
	return k.aead.Seal(header, header[1:], data, place(kind, name))
}

func (k key) open(kind Kind, name string, sealed []byte) ([]byte, error) {
	if len(sealed) < headerSize || sealed[0] < sealVersion {
		return nil, ErrForged
	} else if sealed[0] > sealVersion {
		return nil, ErrNewer
	}
	data, err := k.aead.Open(nil, sealed[1:headerSize], sealed[headerSize:], place(kind, name))
	if err != nil {
		return nil, ErrForged
	}
	return data, nil
}
