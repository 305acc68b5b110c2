package run

import (
	"bytes"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"io"
	"slices"
)

const maxBundleSize = 16 << 20

// readNoLinks reads a path that is free of links, so another run can't send
// it to another file. It leaves room to append to, since a copy of so much
// shows in the time that a start takes.
func readNoLinks(path string, limit int64) ([]byte, error) {
	const room = 4 << 10
	f, err := openNoLinks(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() || info.Size() > limit {
		return nil, errors.New("not a regular file, or too large")
	}
	data := make([]byte, info.Size(), info.Size()+room)
	_, err = io.ReadFull(f, data)
	return data, err
}

// A bundle is the certificates in a PEM file, without all else, such as a private key.
type bundle struct {
	text   []byte
	blocks [][]byte // the parts of text
}

func readBundle(path string) (bundle, error) {
	const begin, end = "-----BEGIN CERTIFICATE-----", "-----END CERTIFICATE-----"
	text, err := readNoLinks(path, maxBundleSize)
	if err != nil {
		return bundle{}, err
	}
	var b bundle
	size := 0
	for part := range bytes.SplitAfterSeq(text, []byte(end)) {
		if i := bytes.LastIndex(part, []byte(begin)); i >= 0 && bytes.HasSuffix(part, []byte(end)) {
			b.blocks, size = append(b.blocks, part[i:]), size+len(part[i:])+1
		}
	}
	// A system's bundle has nothing to drop.
	if b.text = text; size != len(text) || bytes.Count(text, []byte(end+"\n")) != len(b.blocks) {
		b.text = joinLines(b.blocks)
	}
	return b, nil
}

// beyond returns, as PEM, the certificates that other lacks.
func (b bundle) beyond(other bundle) []byte {
	return joinLines(slices.DeleteFunc(slices.Clone(b.blocks), func(block []byte) bool {
		return slices.ContainsFunc(other.blocks, func(known []byte) bool { return bytes.Equal(known, block) })
	}))
}

func joinLines(lines [][]byte) []byte { return bytes.Join(append(lines, nil), []byte("\n")) }

// decodePEM leaves out what does not parse, since one such entry would make Java refuse its whole store.
func decodePEM(text []byte) (ders [][]byte) {
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		if _, err := x509.ParseCertificate(block.Bytes); err == nil {
			ders = append(ders, block.Bytes)
		}
	}
	return ders
}
