package subscribe

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"strings"

	"github.com/postern/postern/internal/util/atomicfile"
)

// A refusal is a bundle that arrived, and must not be used.
type refusal struct{ error }

// Sync fetches the bundle, and keeps it if it is good. usable says why a
// verified copy can't be loaded, if it can't. With an error, no copy has changed.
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
