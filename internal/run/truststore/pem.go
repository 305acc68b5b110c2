package truststore

import (
	"bytes"
	"crypto/x509"
	"encoding/pem"
	"slices"

	"github.com/postern/postern/internal/util/fspath"
)

const maxBundleSize = 16 << 20

// A caBundle has the certificates of a PEM file. Anything else in the file, such as a private key, is dropped.
type caBundle struct {
	text   []byte
	blocks [][]byte // each certificate in text
}

func readBundle(path string) (caBundle, error) {
	const begin, end = "-----BEGIN CERTIFICATE-----", "-----END CERTIFICATE-----"
	text, err := fspath.ReadNoLinks(path, maxBundleSize)
	if err != nil {
		return caBundle{}, err
	}
	var b caBundle
	size := 0
	for part := range bytes.SplitAfterSeq(text, []byte(end)) {
		i := bytes.Index(part, []byte(begin))
		if bytes.Count(part, []byte(begin)) > 1 {
			i = bytes.LastIndex(part, []byte(begin)) // This is too slow to use for every certificate.
		}
		if i >= 0 && bytes.HasSuffix(part, []byte(end)) {
			b.blocks, size = append(b.blocks, part[i:]), size+len(part[i:])+1
		}
	}
	// A system's file usually has nothing to drop, and is then used without a copy.
	if b.text = text; size != len(text) || bytes.Count(text, []byte(end+"\n")) != len(b.blocks) {
		b.text = joinLines(b.blocks)
	}
	return b, nil
}

// without returns, as PEM, the certificates that are not in other.
func (b caBundle) without(other caBundle) []byte {
	return joinLines(slices.DeleteFunc(slices.Clone(b.blocks), func(block []byte) bool {
		return slices.ContainsFunc(other.blocks, func(known []byte) bool { return bytes.Equal(known, block) })
	}))
}

func joinLines(lines [][]byte) []byte { return bytes.Join(append(lines, nil), []byte("\n")) }

// decodePEM returns the certificates that parse. One bad entry would make Java refuse its whole key store.
func decodePEM(text []byte) (ders [][]byte) {
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		if _, err := x509.ParseCertificate(block.Bytes); err == nil {
			ders = append(ders, block.Bytes)
		}
	}
	return ders
}
