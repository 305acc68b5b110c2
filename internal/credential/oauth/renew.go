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

// renew returns the best record that it can get. With an error, that may still hold a valid token.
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

// assess says whether rec is to be taken as it is, and with what error. If not, wait is for the lock.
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

// renewLogin believes only the store: a refresh token in memory may have been spent by another process.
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
	s, err := c.readSecrets(ctx) // before the lock, as a command may wait for a person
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
	// No refresh token is spent while its successor could not be saved.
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
			rec = next // an outage of the database must not stop what has a token
		}
		return rec, saveErr
	}
	return next, err
}

// keepSaving holds the lock until rec is stored, so that nobody sends the spent refresh token that is there.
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

// renewUnattended is for the grants that need no person. Such a token is easily got
// again, so where the store can't be used it is kept in memory. Replicas get none
// without their database, since at some servers each would end the others'.
func (k *Keeper) renewUnattended(ctx context.Context, rec record) (record, error) {
	if final, _, err := k.assess(rec); final && err == nil {
		return rec, nil // without troubling a source, which may ask for a fingerprint
	} else if !final && k.refused != nil {
		// No sooner, since another secret ends a pause, and a command may never give the same twice.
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
	// A failure leaves the token that other secrets or settings got, for their runs and for logout.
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

// prefers keeps a stale record, in a store that can't be written, from undoing what this process has learnt.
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
		k.rejected = "" // some servers give the same token again
	}
	k.mu.Unlock()
	life := "with no expiry"
	if !rec.Expires.IsZero() {
		life = "good until " + rec.Expires.Format(time.RFC3339)
	}
	k.recordToken(reason, fmt.Sprintf("got a token from %s, %s%s", hostOf(rec.Server.TokenURL), life, remark))
}
