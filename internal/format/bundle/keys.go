package bundle

import (
	"crypto/rand"
	"errors"
	"fmt"
	"strings"

	"aead.dev/minisign"

	"github.com/postern/postern/internal/util/textfile"
)

// keyLine returns a key's own line, however the file was saved or pasted.
func keyLine(text string) string {
	text = textfile.Trim(text)
	return textfile.Trim(text[strings.LastIndexByte(text, '\n')+1:])
}

// PublicKey returns the one-line form of a key, given that or the text of its
// file. The error never quotes text, which could be a secret key.
func PublicKey(text string) (string, error) {
	var key minisign.PublicKey
	if key.UnmarshalText([]byte(keyLine(text))) != nil {
		if holdsSecretKey([]byte(text)) {
			return "", errors.New("this is a secret key; give the public one, from the .pub file")
		}
		return "", errors.New(`a public key is the last line of its .pub file: 56 characters that start with "RW"`)
	}
	return key.String(), nil
}

// KeyID returns the id by which minisign knows a key that PublicKey has returned.
func KeyID(public string) string {
	var key minisign.PublicKey
	_ = key.UnmarshalText([]byte(public))
	return fmt.Sprintf("%016X", key.ID())
}

// NewKey returns the texts of a new pair's files. An empty passphrase leaves the secret one unencrypted.
func NewKey(passphrase string) (secret, public []byte, err error) {
	publicKey, key, err := minisign.GenerateKey(rand.Reader)
	if err != nil {
		return nil, nil, err
	}
	if passphrase == "" {
		secret, err = key.MarshalText()
	} else {
		secret, err = minisign.EncryptKey(passphrase, key)
	}
	if err != nil {
		return nil, nil, err
	}
	public, err = publicKey.MarshalText()
	return append(secret, '\n'), append(public, '\n'), err
}

// SecretKey reads the text of a key's file. It calls passphrase only for an encrypted key.
func SecretKey(text string, passphrase func() (string, error)) (key minisign.PrivateKey, err error) {
	line := []byte(keyLine(text))
	if !minisign.IsEncrypted(line) {
		if _, err := PublicKey(text); err == nil {
			return key, errors.New("this is a public key; give the secret one, NAME.key")
		} else if key.UnmarshalText(line) != nil {
			return key, errors.New("this is not a minisign secret key; to make one: postern bundle keygen --out NAME")
		}
		return key, nil
	}
	word, err := passphrase()
	if err != nil {
		return key, err
	}
	if key, err = minisign.DecryptKey(word, line); err != nil {
		return key, errors.New("the passphrase is wrong, or the key is damaged")
	}
	return key, nil
}

// holdsSecretKey knows minisign's keys by their fixed first bytes, and PEM's by their label.
func holdsSecretKey(data []byte) bool {
	text := textfile.Normalize(data)
	return strings.Contains(text, "RWRTY0Iy") || strings.Contains(text, "RWQAAEIy") || strings.Contains(text, "PRIVATE KEY-----")
}
