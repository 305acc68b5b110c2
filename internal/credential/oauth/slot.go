package oauth

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"time"

	"github.com/postern/postern/internal/secret/tokenstore"
)

// A slot is the place of one record in the store or the database.
type slot struct{ tokenstore.Entry }

// slot returns the credential's slot. A log-in has a separate one, so that switching to another grant can't overwrite
// it.
func (c *Client) slot(login bool) (slot, error) {
	kind := "oauth"
	if login {
		kind = "oauth-login"
	}
	s, err := tokenstore.Open(kind, c.credential, c.places.Environ, c.shared)
	return slot{s}, err
}

var (
	errDamaged = errors.New("its stored token is damaged")
	errNewer   = errors.New("its stored token was written by a newer postern; upgrade this one")
	errBusy    = errors.New("another postern is renewing its token and has not finished; is that one suspended?")
)

// read returns the zero record if there is none.
func (s slot) read() (record, error) {
	data, err := s.Get()
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return record{}, nil
	case tokenstore.IsNewer(err):
		return record{}, errNewer
	case tokenstore.IsDamaged(err):
		return record{}, errDamaged
	case err != nil:
		return record{}, err
	}
	var r record
	switch err := json.Unmarshal(data, &r); {
	case r.Version > recordVersion:
		return record{}, errNewer
	case err != nil || r.Version != recordVersion:
		return record{}, errDamaged
	}
	return r, nil
}

// A lockedSlot is a slot whose lock is held, so that it can be written.
type lockedSlot struct{ tokenstore.Writer }

func (s slot) lock(ctx context.Context, wait time.Duration) (lockedSlot, error) {
	limited, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	w, err := s.Lock(limited)
	if errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil {
		err = errBusy
	}
	return lockedSlot{w}, err
}

func (h lockedSlot) write(r record) error {
	data, err := json.Marshal(r)
	if err != nil {
		return err
	}
	return h.Put(data)
}

// replaceSpent stores rec if the store still has the spent refresh token. It is for a replica that lost the lock before
// it could save rec. A log-in, log-out or refresh since then is left in place.
func (s slot) replaceSpent(spent string, rec record) error {
	held, err := s.lock(context.Background(), lockWait)
	if err != nil {
		return err
	}
	defer held.Unlock()
	if stored, err := s.read(); tokenstore.IsOutage(err) {
		return err
	} else if stored.RefreshToken != spent {
		return nil
	}
	return held.write(rec)
}
