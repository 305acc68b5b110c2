package subscribe

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"path/filepath"
	"strings"
	"time"

	"github.com/postern/postern/internal/format/bundle"
	"github.com/postern/postern/internal/util/atomicfile"
	"github.com/postern/postern/internal/util/textfile"
)

const (
	fetchTimeout = time.Minute
	maxRedirects = 5
	maxETag      = 512
)

// A reply is the result of a fetch. file is nil if the server says that the stored copy is current.
type reply struct {
	file []byte
	etag string
}

// fetch downloads a bundle. Its errors leave out the URL, whose query may hold a key.
func fetch(ctx context.Context, client http.Client, address, etag string) (reply, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return reply{}, withoutURL(err)
	}
	if request.URL.Scheme == "file" {
		file, err := textfile.Read(localPath(request.URL.Path), bundle.MaxSize)
		return reply{file: file}, err
	}
	request.Header.Set("User-Agent", "postern")
	// A cache on the way must ask the origin, or it could hold a new deny rule back.
	request.Header.Set("Cache-Control", "max-age=0")
	if etag != "" {
		request.Header.Set("If-None-Match", etag)
	}
	client.Timeout, client.CheckRedirect = fetchTimeout, checkRedirect
	response, err := client.Do(request)
	if err != nil {
		return reply{}, withoutURL(err)
	}
	defer response.Body.Close()
	switch {
	case response.StatusCode == http.StatusNotModified && etag != "":
		return reply{etag: etag}, nil
	case response.StatusCode != http.StatusOK:
		return reply{}, fmt.Errorf("the server answered %d %s", response.StatusCode, http.StatusText(response.StatusCode))
	case response.ContentLength > bundle.MaxSize:
		return reply{}, bundle.ErrTooLarge
	}
	// This counts the bytes after any gzip. bundle.Open refuses the one too many.
	file, err := io.ReadAll(io.LimitReader(response.Body, bundle.MaxSize+1))
	return reply{file, reliableETag(response.Header)}, err
}

func checkRedirect(next *http.Request, earlier []*http.Request) error {
	next.Header.Del("Referer")
	switch {
	case next.URL.Scheme != "https":
		return errors.New("the server redirects to a URL that is not https")
	case len(earlier) > maxRedirects:
		return fmt.Errorf("the server redirects more than %d times", maxRedirects)
	}
	return nil
}

// reliableETag returns a response's ETag, unless the file was changed within the current second. nginx
// derives an ETag from the second and the size, which the next serial could share.
func reliableETag(h http.Header) string {
	modified, err := http.ParseTime(h.Get("Last-Modified"))
	now, _ := http.ParseTime(h.Get("Date"))
	if etag := h.Get("ETag"); len(etag) <= maxETag && (err != nil || !modified.Equal(now)) {
		return etag
	}
	return ""
}

func withoutURL(err error) error {
	if e, ok := errors.AsType[*url.Error](err); ok {
		return e.Err
	}
	return err
}

// localPath reads a file URL's path, which on Windows has a slash before the drive.
func localPath(path string) string {
	if rest := strings.TrimPrefix(path, "/"); filepath.VolumeName(rest) != "" {
		return rest
	}
	return path
}

// A refusal is a bundle that arrived, and must not be used.
type refusal struct{ error }

// Sync fetches the bundle and stores it if it is valid. usable is called with a verified copy, and returns an
// error if that can't be loaded. After an error, no stored copy has changed.
func (s Slot) Sync(ctx context.Context, client *http.Client, usable func(*Copy) error) (now *Copy, changed bool, err error) {
	attempt := s.LastAttempt()
	if now, _ = s.Current(); now == nil || now.Digest() != attempt.Digest {
		attempt.ETag = ""
	}
	got, err := fetch(ctx, *client, s.URL, attempt.ETag)
	if err != nil {
		address, _, _ := strings.Cut(s.URL, "?")
		err = fmt.Errorf("can't fetch bundle %q from %s: %w", s.Name, address, err)
	} else if got.file != nil {
		now, changed, err = s.take(got.file, usable)
	}
	why, refused := errors.AsType[refusal](err)
	if refused {
		err = fmt.Errorf("refused bundle %q: %w", s.Name, why.error)
	}
	if attempt.OK, attempt.Refused, attempt.Problem = err == nil, refused, ""; err == nil {
		attempt.ETag, attempt.Digest = got.etag, now.Digest()
	} else {
		attempt.Problem = fmt.Sprintf("%.4000s", err)
	}
	_ = locked(s.dir, func() error { return s.note(attempt) }) // the copy is sound without it
	return now, changed, err
}

func (s Slot) take(file []byte, usable func(*Copy) error) (next *Copy, changed bool, err error) {
	if next, err = s.open(file); err != nil {
		return nil, false, refusal{err}
	}
	if err := usable(next); err != nil {
		return nil, false, refusal{fmt.Errorf("this postern can't load serial %d:\n%w", next.Serial, err)}
	}
	// The comparison is made under the lock, or a slow fetch could undo a later one.
	err = locked(s.dir, func() error {
		had, _ := s.Current()
		switch changed = had == nil || next.Serial > had.Serial; {
		case changed:
		case next.Serial < had.Serial:
			return refusal{fmt.Errorf("its serial is %d, which is lower than %d", next.Serial, had.Serial)}
		case next.Digest() != had.Digest():
			return refusal{fmt.Errorf("its serial is still %d, but its content or expiry differs; it must be signed with a higher one", next.Serial)}
		case next.key == had.key:
			return nil
		}
		// The same bundle under another key is kept too, for the day when the old key is removed.
		return atomicfile.WriteDurably(s.own(), file, 0o600)
	})
	if _, refused := errors.AsType[refusal](err); err != nil && !refused {
		err = s.notStored(err)
	}
	return next, changed && err == nil, err
}

func (s Slot) notStored(err error) error {
	if e, ok := errors.AsType[*fs.PathError](err); ok {
		err = e.Err
	}
	return fmt.Errorf("can't store bundle %q in %s: %w", s.Name, s.dir, err)
}

const (
	attemptVersion = 1
	maxAttemptSize = 64 << 10
	// retryAfter is for an attempt that failed, or never ended.
	retryAfter = 5 * time.Minute
)

// An Attempt records the latest try at fetching a bundle by any of the user's processes. It only saves work:
// without it, the bundle is fetched again at once.
type Attempt struct {
	Version int       `json:"v"`
	Block   string    `json:"block"` // a hash of what the subscription asked for
	Time    time.Time `json:"time"`
	OK      bool      `json:"ok"`
	Problem string    `json:"problem,omitempty"`
	Refused bool      `json:"refused,omitempty"` // the problem is with the bundle, and not with reaching it
	// ETag is the server's name for the bundle with that Digest.
	ETag   string `json:"etag,omitempty"`
	Digest string `json:"digest,omitempty"`
}

func (s Slot) attemptPath() string { return s.own() + ".json" }

// LastAttempt returns the latest attempt. Its Time is zero if there was none since the subscription last
// changed.
func (s Slot) LastAttempt() Attempt {
	none := Attempt{Version: attemptVersion, Block: fmt.Sprintf("%x", sha256.Sum256(fmt.Appendln(nil, s.URL, s.PublicKeys, s.MinSerial)))}
	var a Attempt
	data, err := textfile.Read(s.attemptPath(), maxAttemptSize)
	if err != nil || json.Unmarshal(data, &a) != nil || a.Version != none.Version || a.Block != none.Block {
		return none
	}
	return a
}

func (s Slot) note(a Attempt) error {
	a.Time = time.Now()
	data, err := json.Marshal(a)
	if err != nil {
		return err
	}
	return atomicfile.Write(s.attemptPath(), data, 0o600)
}

// Retry is how long after a failure the next attempt is made.
func (s Slot) Retry() time.Duration { return min(s.Refresh, retryAfter) }

// Due reports whether it is time for the attempt after a.
func (s Slot) Due(a Attempt) bool {
	wait := s.Refresh
	if expired := s.Warning() != ""; expired || !a.OK {
		wait = s.Retry()
	}
	age := time.Since(a.Time)
	return age >= wait || age < 0 // the clock was set back
}

// Claim reports whether an attempt is due. If several processes ask at once, only one is told so.
func (s Slot) Claim() (due bool, err error) {
	err = locked(s.dir, func() error {
		a := s.LastAttempt()
		if due = s.Due(a); !due {
			return nil
		}
		a.OK = false
		return s.note(a)
	})
	if err != nil {
		return false, s.notStored(err)
	}
	return due, nil
}
