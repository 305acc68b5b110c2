package bundle

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"

	"aead.dev/minisign"
)

const (
	// comment is the one line that minisign leaves unsigned, so Open accepts no other text there.
	comment        = "postern bundle"
	signatureLines = 4
	maxSignature   = 1024
)

// ErrTooLarge is returned for a file that is larger than MaxSize.
var ErrTooLarge = errors.New("it is larger than the limit of 32 MiB")

// Sign returns the bundle as a file: a minisign signature, followed by the signed data.
func (b *Bundle) Sign(key minisign.PrivateKey) ([]byte, error) {
	if err := b.check(); err != nil {
		return nil, err
	}
	file := sign(b.encode(), fmt.Sprintf("%s serial %d", b.Name, b.Serial), key)
	if len(file) > MaxSize {
		return nil, ErrTooLarge
	}
	return file, nil
}

func sign(signed []byte, note string, key minisign.PrivateKey) []byte {
	hashed := minisign.NewReader(bytes.NewReader(signed))
	_, _ = io.Copy(io.Discard, hashed) // from memory
	return append(hashed.SignWithComments(key, note, comment), signed...)
}

// Open returns the bundle in file, and which of the keys signed it. It reads
// nothing but the signature until that has been verified.
func Open(file []byte, keys []string) (b *Bundle, signer string, err error) {
	if len(file) > MaxSize {
		return nil, "", ErrTooLarge
	}
	if !bytes.HasPrefix(file, []byte("untrusted comment: "+comment+"\n")) {
		return nil, "", errors.New("it is not a bundle that postern bundle sign has made")
	}
	damaged := errors.New("its signature is wrong: the file was changed or cut off after it was signed")
	parts := bytes.SplitAfterN(file[:min(len(file), maxSignature)], []byte("\n"), signatureLines+1)
	if len(parts) <= signatureLines {
		return nil, "", damaged
	}
	text := slices.Concat(parts[:signatureLines]...)
	var signature minisign.Signature
	if signature.UnmarshalText(text) != nil || signature.String() != string(text) {
		return nil, "", damaged
	}
	err = fmt.Errorf("its signature is by the key %016X, which is not among the public keys", signature.KeyID)
	for _, signer := range keys {
		var key minisign.PublicKey
		if key.UnmarshalText([]byte(signer)) != nil || key.ID() != signature.KeyID {
			continue
		}
		if signed := file[len(text):]; minisign.Verify(key, signed, text) {
			b, err = decode(signed)
			return b, signer, err
		}
		err = damaged
	}
	return nil, "", err
}
