package scrub

import (
	"bytes"
	"crypto/sha256"
	"io"
	"net/http"
	"os"
	"sync"

	"golang.org/x/sync/semaphore"
)

const (
	// maxStored is the size of the largest compressed object that is copied to a temporary file to be searched.
	maxStored = 256 << 20
	// maxSpooled is the total size of such files at one time. The temporary directory may be in memory.
	maxSpooled = 512 << 20
)

var spoolSpace = semaphore.NewWeighted(maxSpooled)

// isStoredPacked reports whether a reply is an object that was uploaded to S3 compressed. S3 clients expect the stored
// bytes, and don't decompress them.
func isStoredPacked(resp *http.Response) bool {
	decoders, _ := decodersFor(resp.Header["Content-Encoding"])
	return decoders != nil && resp.StatusCode == http.StatusOK && resp.Header["X-Amz-Request-Id"] != nil && resp.Header["Etag"] != nil
}

// stored searches a whole compressed object, and forwards it unchanged if it has no secret.
func (s Current) stored(resp *http.Response) error {
	if resp.ContentLength < 0 || resp.ContentLength > maxStored {
		return Unreadable("it is a compressed object of over 256 MiB, or of no stated length")
	}
	file, err := newSpool(resp.ContentLength)
	if err != nil {
		return err
	}
	raw := resp.Body
	defer raw.Close()
	resp.Body = file

	decoders, _ := decodersFor(resp.Header["Content-Encoding"])
	// gzip's own header can hold text, so the compressed bytes are searched too.
	if !s.isClean(io.TeeReader(raw, file)) || !s.isClean(decode(io.NewSectionReader(file, 0, maxStored), decoders)) {
		return Unreadable("it is a compressed object that is damaged or holds a secret, and can't be changed")
	}
	s().header(resp.Trailer)
	_, err = file.Seek(0, io.SeekStart)
	return err
}

// isClean reports whether r can be read to its end, and has no secret.
func (s Current) isClean(r io.Reader) bool {
	before, after := sha256.New(), sha256.New()
	_, err := io.Copy(after, &reader{more: (&stream{set: s}).bytesFrom(io.TeeReader(r, before))})
	return err == nil && bytes.Equal(before.Sum(nil), after.Sum(nil))
}

// A spool is a temporary file that is removed when it is closed.
type spool struct {
	*os.File
	release func() error
}

func newSpool(size int64) (spool, error) {
	if !spoolSpace.TryAcquire(size) {
		return spool{}, Unreadable("too many compressed objects are being fetched at once")
	}
	file, err := os.CreateTemp("", "postern-reply-")
	if err != nil {
		spoolSpace.Release(size)
		return spool{}, Unreadable("there is no temporary directory to set it aside in")
	}
	_ = os.Remove(file.Name()) // Windows refuses that until it is closed
	return spool{file, sync.OnceValue(func() error {
		defer spoolSpace.Release(size)
		defer os.Remove(file.Name())
		return file.Close()
	})}, nil
}

func (s spool) Close() error { return s.release() }
