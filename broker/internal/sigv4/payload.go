package sigv4

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
)

const (
	payloadHeader = "X-Amz-Content-Sha256"

	unsigned                 = "UNSIGNED-PAYLOAD"
	unsignedChunksAndTrailer = "STREAMING-UNSIGNED-PAYLOAD-TRAILER"
	signedChunks             = "STREAMING-AWS4-HMAC-SHA256-PAYLOAD"
	signedChunksAndTrailer   = signedChunks + "-TRAILER"

	// inMemory is the size up to which a body that must be hashed is kept in memory instead of in a file.
	inMemory = 1 << 20
	// maxHashed is the size limit of a body that must be hashed. Services that accept larger ones require a declared
	// hash.
	maxHashed = 256 << 20
)

// A BodyError says why a body can't be signed. It never quotes the body.
type BodyError string

func (e BodyError) Error() string { return string(e) }

// CheckPayload returns an error if the header declares a kind of body that can't be signed.
func CheckPayload(h http.Header) error {
	declared := h.Get(payloadHeader)
	if sum, err := hex.DecodeString(declared); err == nil && len(sum) == sha256.Size {
		return nil
	}
	switch declared {
	case "", unsigned, unsignedChunksAndTrailer, signedChunks, signedChunksAndTrailer:
		return nil
	}
	return errors.New("its " + payloadHeader + " names a kind of body that postern can't sign, such as a stream of signed events")
}

// Payload returns the hash or keyword that represents r's body in a signature. A hash that the client declares is used
// as it is, because the server verifies it. Otherwise Payload reads the body and replaces it with a copy, which must be
// closed.
func Payload(r *http.Request, service string) (string, error) {
	if r.Header.Get(payloadHeader) == "" && IsS3(service) {
		r.Header.Set(payloadHeader, unsigned)
	}
	if declared := r.Header.Get(payloadHeader); declared != "" {
		return declared, nil
	}
	hash := sha256.New()
	if r.Body != nil && r.Body != http.NoBody {
		body, size, err := spool(io.TeeReader(r.Body, hash))
		if err != nil {
			return "", err
		}
		if r.Body, r.ContentLength, r.TransferEncoding = body, size, nil; size == 0 {
			r.Body = http.NoBody
		}
	}
	return hex.EncodeToString(hash.Sum(nil)), nil
}

// spool copies a body into memory or, if it is long, into an unlinked temporary file.
func spool(body io.Reader) (io.ReadCloser, int64, error) {
	head, err := io.ReadAll(io.LimitReader(body, inMemory+1))
	if err != nil || len(head) <= inMemory {
		return io.NopCloser(bytes.NewReader(head)), int64(len(head)), err
	}
	const noRoom = BodyError("its body must be hashed before it is sent, and can't be kept in the temporary directory")
	file, err := os.CreateTemp("", "postern-body")
	if err != nil {
		return nil, 0, noRoom
	}
	os.Remove(file.Name())
	size, err := io.Copy(file, io.LimitReader(io.MultiReader(bytes.NewReader(head), body), maxHashed+1))
	if err == nil {
		_, err = file.Seek(0, io.SeekStart)
	}
	if e, ok := errors.AsType[*os.PathError](err); ok && e.Path == file.Name() && e.Op == "write" {
		err = noRoom
	} else if size > maxHashed {
		err = BodyError(fmt.Sprintf("a body of over %d MiB needs its hash in %s", maxHashed>>20, payloadHeader))
	}
	if err != nil {
		file.Close()
		return nil, 0, err
	}
	return file, size, nil
}
