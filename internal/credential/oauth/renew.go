package oauth

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/secret/tokenstore"
)

const (
	// briefWait is how long a request that has a valid token waits for another process's renewal.
	briefWait = time.Second
	savePause = time.Second
)

// renew returns the best record that it can get. Even with an error, the record may hold a valid token.
func (k *Keeper) renew(ctx context.Context) (rec record, err error) {
	k.mu.Lock()
	rec, err = k.latest, k.unsaved
	k.mu.Unlock()
	if err != nil {
		return rec, err
	}
	if k.client.Grant.NeedsLogin() {
		rec, err = k.renewLogin(ctx, rec)
	} else {
		rec, err = k.renewUnattended(ctx, rec)
	}
	if log := k.client.places.Logger; err != nil {
		log.Debug("can't get a new token", "error", err)
	} else if rec.AccessToken != k.logged {
		k.logged = rec.AccessToken
		log.Debug("reusing the stored token", "renew_at", rec.RenewAt)
	}
	if surplus := rec.surplus(); len(surplus) > 0 && strings.Join(surplus, " ") != k.reported {
		k.reported = strings.Join(surplus, " ")
		k.recordToken(audit.TooBroad, fmt.Sprintf("its token has more scopes than were asked for, %d in all; to see which, %s",
			len(rec.Granted), k.client.loginCommand()))
	}
	return rec, err
}

// assess reports whether rec is final, meaning that no token should be requested now, and if so with what error.
// Otherwise wait is how long to wait for the store's lock.
func (k *Keeper) assess(rec record) (final bool, wait time.Duration, err error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	switch {
	case k.usable(rec):
		return !k.due(rec), briefWait, nil
	case rec.paused():
		return true, 0, errors.New(rec.Problem)
	case rec.RefreshToken == "" && k.client.Grant.NeedsLogin():
		return true, 0, errors.New("its log-in has ended; " + k.client.loginCommand())
	}
	return false, lockWait, nil
}

// renewLogin renews the token of a grant that needs a person. It trusts only the store, because another process may
// have spent the refresh token in memory.
func (k *Keeper) renewLogin(ctx context.Context, known record) (record, error) {
	c := k.client
	if err := k.open(); err != nil {
		return known, err
	}
	load := func() (rec record, final bool, wait time.Duration, err error) {
		switch rec, err = k.slot.read(); {
		case errors.Is(err, errDamaged):
			return known, true, 0, fmt.Errorf("%w; %s", err, c.loginCommand())
		case err != nil:
			return known, true, 0, err
		case rec.Version == 0:
			return record{}, true, 0, errors.New("nobody has logged in; " + c.loginCommand())
		case rec.Binding != c.newRecord(secrets{}).Binding:
			return record{}, true, 0, errors.New("its log-in was for other hosts, scopes or settings; " + c.loginCommand())
		}
		final, wait, err = k.assess(rec)
		return rec, final, wait, err
	}
	rec, final, wait, err := load()
	if final {
		return rec, err
	}
	s, err := c.readSecrets(ctx) // before the lock, because a command may wait for the user
	if err != nil {
		return rec, err
	}
	held, err := k.slot.lock(ctx, wait)
	if err != nil {
		return rec, err
	}
	unlock := held.Unlock
	defer func() { unlock() }()
	if rec, final, _, err = load(); final {
		return rec, err
	}
	// Test that the store is writable, so that no refresh token is spent whose successor can't be saved.
	if err := cmp.Or(held.write(rec), ctx.Err()); err != nil {
		return rec, err
	}
	k.logRequest(rec)
	next := rec
	if err = c.refresh(ctx, &next, s); err != nil {
		next.fail(err)
	} else {
		k.renewed(audit.Refreshed, next, "")
	}
	if saveErr := held.write(next); saveErr != nil && next.RefreshToken != rec.RefreshToken {
		k.keepSaving(next, rec.RefreshToken, saveErr, held)
		if unlock = func() {}; c.shared != nil {
			rec = next // a database outage must not stop a replica that has a token
		}
		return rec, saveErr
	}
	return next, err
}

// keepSaving retries the write of rec in the background. It holds the lock until that succeeds, so that nobody sends
// the spent refresh token that is still in the store.
func (k *Keeper) keepSaving(rec record, spent string, cause error, held lockedSlot) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.unsaved = cause
	go func(s slot) {
		for err := held.write(rec); err != nil; {
			if time.Sleep(savePause); errors.Is(err, tokenstore.ErrLockLost) {
				held.Unlock()
				if s.replaceSpent(spent, rec) == nil {
					break
				}
			} else {
				err = held.write(rec)
			}
		}
		held.Unlock()
		k.mu.Lock()
		defer k.mu.Unlock()
		k.unsaved = nil
	}(k.slot)
}

// renewUnattended renews the token of a grant that needs no person. Such a token is easy to get again, so it is kept in
// memory if the store can't be used. Replicas get none while their database is down, because at some servers each new
// token would revoke those of the other replicas.
func (k *Keeper) renewUnattended(ctx context.Context, rec record) (record, error) {
	if final, _, err := k.assess(rec); final && err == nil {
		return rec, nil // without reading a source, which may ask for a fingerprint
	} else if !final && k.refused != nil {
		// Drop them only now that the pause is over. A changed secret ends a pause, and a command may return a
		// different one every time.
		k.client.dropSecrets(*k.refused)
		k.refused = nil
	}
	s, err := k.client.readSecrets(ctx)
	if err != nil {
		return rec, err
	}
	if blank := k.client.newRecord(s); rec.Binding != blank.Binding {
		blank.Failures = rec.Failures
		rec = blank
	}
	storeErr := k.open()
	var stored record
	load := func() (final bool, wait time.Duration, err error) {
		if storeErr == nil {
			if stored, err = k.slot.read(); errors.Is(err, errNewer) || tokenstore.IsOutage(err) {
				storeErr = err
			} else if stored.Binding == rec.Binding && k.prefers(stored, rec) {
				rec = stored
			}
		}
		return k.assess(rec)
	}
	final, wait, err := load()
	if final {
		return rec, err
	}
	var held lockedSlot
	if storeErr == nil {
		if held, storeErr = k.slot.lock(ctx, wait); storeErr == nil {
			defer held.Unlock()
		} else if errors.Is(storeErr, errBusy) && wait == briefWait {
			return rec, storeErr
		}
		if final, _, err := load(); final {
			return rec, err
		}
	}
	if storeErr != nil && k.client.shared != nil {
		return rec, storeErr
	}
	k.logRequest(rec)
	if err = k.client.issue(ctx, &rec, s); err != nil {
		rec.fail(err)
	}
	if e, ok := errors.AsType[*serverError](err); ok && !e.temporary() {
		k.refused = &s
	}
	// A failure does not overwrite a valid token that was got with other secrets or settings. Other runs and logout
	// still need it.
	if storeErr == nil && (err == nil || stored.Binding == rec.Binding || !stored.valid()) {
		storeErr = held.write(rec)
	}
	if err == nil && storeErr != nil {
		k.renewed(audit.Issued, rec, "; it is kept in memory only: "+storeErr.Error())
	} else if err == nil {
		k.renewed(audit.Issued, rec, "")
	}
	return rec, err
}

// prefers reports whether the stored record is better than this process's own. The stored one can be stale if the store
// is not writable.
func (k *Keeper) prefers(stored, own record) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.usable(stored) && (!k.usable(own) || stored.RenewAt.After(own.RenewAt)) ||
		stored.RetryAt.After(own.RetryAt) && (stored.RenewAt.Equal(own.RenewAt) || !k.usable(own))
}

func (k *Keeper) open() (err error) {
	if k.slot.Entry == nil {
		k.slot, err = k.client.slot(k.client.Grant.NeedsLogin())
	}
	return err
}

// logRequest logs why a token is about to be requested in place of old.
func (k *Keeper) logRequest(old record) {
	k.mu.Lock()
	rejected := k.rejected
	k.mu.Unlock()
	why := "expires soon"
	switch {
	case old.AccessToken == "":
		why = "first use"
	case old.AccessToken == rejected:
		why = "rejected"
	case !old.valid():
		why = "expired"
	}
	k.client.places.Logger.Debug("requesting a token", "why", why, "grant", k.client.Grant)
}

// renewed logs a token that the server has just issued.
func (k *Keeper) renewed(reason audit.Reason, rec record, remark string) {
	k.logged = rec.AccessToken
	k.mu.Lock()
	if rec.AccessToken == k.rejected {
		k.rejected = "" // some servers issue the same token again
	}
	k.mu.Unlock()
	life := "with no expiry"
	if !rec.Expires.IsZero() {
		life = "good until " + rec.Expires.Format(time.RFC3339)
	}
	k.recordToken(reason, fmt.Sprintf("got a token from %s, %s%s", hostOf(rec.Server.TokenURL), life, remark))
}
