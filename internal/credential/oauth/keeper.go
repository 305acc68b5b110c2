package oauth

import (
	"context"
	"sync"
	"time"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/secret"
)

const (
	// recheck is how long a token is used without a look at the store, where a login or logout shows.
	recheck = time.Second
	// dropPause keeps a path that always answers 401 from causing a refresh for each request.
	dropPause = 10 * time.Second
	// sharedWait is how long a request that has a valid token waits for the database.
	sharedWait = 250 * time.Millisecond
)

// A Keeper has a credential's token at hand, and is safe for concurrent use.
type Keeper struct {
	client      *Client
	recordToken func(audit.Reason, string)

	mu            sync.Mutex
	latest        record
	checked       time.Time // when latest was seen in the store
	working       *renewal  // if one is under way
	rejected      string    // an access token that got a 401
	droppedAt     time.Time
	noReplacement bool  // nothing could be had in rejected's place
	unsaved       error // why a rotated refresh token is not stored yet

	// These belong to the renewal that is under way.
	slot     slot
	reported string   // the surplus scopes that were last logged
	logged   string   // the access token whose arrival was last logged
	refused  *secrets // to be fetched anew once the pause is over
}

// A renewal's failure is that of all who waited for it. Otherwise each would wait out a time limit in turn.
type renewal struct {
	done chan struct{} // closed once err is set
	err  error
}

// NewKeeper reads and sends nothing yet. note is told what happens to tokens.
func NewKeeper(c *Client, recordToken func(audit.Reason, string)) *Keeper {
	return &Keeper{client: c, recordToken: recordToken}
}

// Get returns an access token. While one request renews it, the others use the old one if they can.
func (k *Keeper) Get(ctx context.Context) (secret.Value, error) {
	for {
		k.mu.Lock()
		rec, working := k.latest, k.working
		if k.usable(rec) && (working != nil || time.Since(k.checked) < recheck && !k.due(rec)) {
			k.mu.Unlock()
			return secret.NewValue(rec.AccessToken), nil
		}
		if working == nil {
			k.working = &renewal{done: make(chan struct{})}
			k.mu.Unlock()
			return k.lead(ctx)
		}
		k.mu.Unlock()
		select {
		case <-working.done:
			if working.err != nil {
				return secret.Value{}, working.err
			}
		case <-ctx.Done():
			return secret.Value{}, ctx.Err()
		}
	}
}

// lead renews for everybody. A request that has sent a refresh token stays for
// the answer even if its client leaves, and so the end of the run waits for it
// too. The other grants go on in the background, where they hold nothing up. So
// does a replica's renewal, for which the closing of the database waits.
func (k *Keeper) lead(ctx context.Context) (secret.Value, error) {
	var rec record
	var err error
	work := func(ctx context.Context) {
		rec, err = k.renew(ctx)
		k.mu.Lock()
		defer k.mu.Unlock()
		k.latest, k.checked = rec, time.Now()
		if k.noReplacement = err != nil; k.usable(rec) {
			err = nil
		}
		if ctx.Err() == nil {
			k.working.err = err
		}
		close(k.working.done)
		k.working = nil
	}
	if k.client.Grant.NeedsLogin() && k.client.shared == nil {
		work(ctx)
	} else {
		done := make(chan struct{})
		go func() { work(context.WithoutCancel(ctx)); close(done) }()
		if token, ok := k.cachedIfSlow(done); ok {
			return token, nil
		}
		select {
		case <-done:
		case <-ctx.Done():
			return secret.Value{}, ctx.Err()
		}
	}
	if err != nil {
		return secret.Value{}, err
	}
	return secret.NewValue(rec.AccessToken), nil
}

// cachedIfSlow returns the token at hand, if there is one and the database is slow or down.
func (k *Keeper) cachedIfSlow(done <-chan struct{}) (secret.Value, bool) {
	db := k.client.shared
	if db == nil {
		return secret.Value{}, false
	}
	if db.Failure() == nil {
		select {
		case <-done:
			return secret.Value{}, false
		case <-time.After(sharedWait):
		}
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	return secret.NewValue(k.latest.AccessToken), k.usable(k.latest)
}

// Drop has a token renewed that the API has rejected.
func (k *Keeper) Drop(token secret.Value) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if token.Reveal() == k.latest.AccessToken && time.Since(k.droppedAt) >= dropPause {
		k.rejected, k.droppedAt, k.noReplacement = token.Reveal(), time.Now(), false
	}
}

// usable needs mu. A rejected token that can't be replaced is tried again
// after a while, as the 401 may have been one path's own.
func (k *Keeper) usable(r record) bool {
	return r.valid() && (r.AccessToken != k.rejected || k.noReplacement && time.Since(k.droppedAt) >= dropPause)
}

// due needs mu. It reports whether to renew a token that is still usable.
func (k *Keeper) due(r record) bool {
	return !now().Before(r.RenewAt) && !r.paused() && (r.RefreshToken != "" || !k.client.Grant.NeedsLogin())
}
