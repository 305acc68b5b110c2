// Package keystore writes trusted roots in the formats of programs that read no
// PEM: Java's key stores, and the NSS database of Chromium.
//
// It runs at each start of a sandbox, so it copies certificates as bytes. The
// general libraries parse each one, or bring a whole SQL engine.
package keystore

import (
	"crypto/sha1"
	"encoding/binary"
	"errors"
	"fmt"

	"golang.org/x/crypto/cryptobyte"
)

const (
	jksMagic   = 0xfeedfeed
	jksVersion = 2
	jksCountAt = 8

	jksPrivateKey  = 1
	jksCertificate = 2

	// jksSalt begins a store's checksum: the password of every cacerts file, in
	// UTF-16, and the format's fixed phrase.
	jksSalt = "\x00c\x00h\x00a\x00n\x00g\x00e\x00i\x00t" + "Mighty Aphrodite"
)

var errFormat = errors.New("not a JKS store, nor a PKCS #12 store without a password")

// An entry is a trusted certificate in a Java key store.
type entry struct {
	alias []byte // in Java's modified UTF-8
	der   []byte
}

// ExtendJava returns a key store with the trusted certificates of a JDK's
// cacerts file, and roots, which are DER. Private keys are left out. The result
// is JKS, which every JDK reads whatever its default format. Like append, it
// may use the memory of cacerts.
func ExtendJava(cacerts []byte, roots [][]byte) ([]byte, error) {
	be := binary.BigEndian
	entries, ok := readJKS(cacerts)
	var store []byte
	if ok && len(entries) == int(be.Uint32(cacerts[jksCountAt:])) {
		store = cacerts[:len(cacerts)-sha1.Size]
	} else {
		if !ok {
			if entries, ok = readPKCS12(cacerts); !ok {
				return nil, errFormat
			}
		}
		store = be.AppendUint32(be.AppendUint32(be.AppendUint32(make([]byte, 0, cap(cacerts)), jksMagic), jksVersion), 0)
		for _, e := range entries {
			store = e.appendTo(store)
		}
	}
	for i, der := range roots {
		store = entry{fmt.Appendf(nil, "postern-%d", i), der}.appendTo(store)
	}
	be.PutUint32(store[jksCountAt:], uint32(len(entries)+len(roots)))
	sum := sha1.New()
	sum.Write([]byte(jksSalt))
	sum.Write(store)
	return sum.Sum(store), nil
}

func (e entry) appendTo(b []byte) []byte {
	be := binary.BigEndian
	b = be.AppendUint32(b, jksCertificate)
	b = append(be.AppendUint16(b, uint16(len(e.alias))), e.alias...)
	b = be.AppendUint64(b, 0) // the date
	b = append(b, "\x00\x05X.509"...)
	return append(be.AppendUint32(b, uint32(len(e.der))), e.der...)
}

func readJKS(s cryptobyte.String) (entries []entry, ok bool) {
	var magic, version, count uint32
	if !s.ReadUint32(&magic) || magic != jksMagic || !s.ReadUint32(&version) || version != jksVersion || !s.ReadUint32(&count) {
		return nil, false
	}
	readBlob := func(out *[]byte) bool {
		var size uint32
		return s.ReadUint32(&size) && s.ReadBytes(out, int(size))
	}
	for range count {
		var tag uint32
		var alias, format cryptobyte.String
		var blob []byte
		if !s.ReadUint32(&tag) || !s.ReadUint16LengthPrefixed(&alias) || !s.Skip(8) { // the date
			return nil, false
		}
		chain := uint32(1)
		if tag != jksCertificate && (tag != jksPrivateKey || !readBlob(&blob) || !s.ReadUint32(&chain)) {
			return nil, false
		}
		for range chain {
			if !s.ReadUint16LengthPrefixed(&format) || !readBlob(&blob) {
				return nil, false
			}
		}
		if tag == jksCertificate {
			entries = append(entries, entry{alias, blob})
		}
	}
	return entries, len(s) == sha1.Size
}
