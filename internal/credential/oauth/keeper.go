package oauth

import (
	"context"
	"sync"
	"time"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/secret"
)

const (
	// recheck is how long a token is used before the store is read again, to notice a postern login or logout.
	recheck = time.Second
	// dropPause is the least time between two renewals for a 401, so that a path that always answers 401 does not cause
	// a refresh for each request.
	dropPause = 10 * time.Second
	// sharedWait is how long a request that has a valid token waits for the database.
	sharedWait = 250 * time.Millisecond
)

// A Keeper supplies a credential's access token, and renews it when necessary. It is safe for concurrent use. It does
// not use lease.Lease, because the store and not this process says when a token is due or a failure is over, and
// because a refresh must run within a request: see lead.
type Keeper struct {
	client      *Client
	recordToken func(audit.Reason, string)

	mu            sync.Mutex
	latest        record
	checked       time.Time // when latest was last compared with the store
	working       *renewal  // nil unless a renewal is in progress
	rejected      string    // an access token that got a 401
	droppedAt     time.Time
	noReplacement bool  // the renewal of the rejected token failed
	unsaved       error // why a rotated refresh token is not stored yet

	// Only the renewal in progress uses these fields.
	slot     slot
	reported string   // the surplus scopes that were last logged
	logged   string   // the access token whose arrival was last logged
	refused  *secrets // secrets that the server refused, to be fetched again after the pause
}

// A renewal is one attempt to get a token. Its error goes to all who waited for it, or each would wait for a timeout in
// turn.
type renewal struct {
	done chan struct{} // closed once err is set
	err  error
}

// NewKeeper returns a Keeper, which does no I/O until Get. It calls recordToken with each event for the audit log.
func NewKeeper(c *Client, recordToken func(audit.Reason, string)) *Keeper {
	return &Keeper{client: c, recordToken: recordToken}
}

// Get returns an access token. While one request renews it, the others use the old one if that is still valid.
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

// lead renews the token for all waiting requests. A refresh runs within the calling request, even if its client leaves,
// so that the run does not end before the new refresh token is stored. The other grants run in the background, because
// losing their result costs nothing. So does a replica's refresh, because closing the database waits for it.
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

// cachedIfSlow returns the cached token if it is usable and the shared database is slow or down.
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

// Drop reports that the API has rejected a token, so that the next Get renews it.
func (k *Keeper) Drop(token secret.Value) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if token.Reveal() == k.latest.AccessToken && time.Since(k.droppedAt) >= dropPause {
		k.rejected, k.droppedAt, k.noReplacement = token.Reveal(), time.Now(), false
	}
}

// usable reports whether r's token may be sent. A rejected token that can't be replaced is tried again after a while,
// because the 401 may have been specific to one path. The caller holds mu.
func (k *Keeper) usable(r record) bool {
	return r.valid() && (r.AccessToken != k.rejected || k.noReplacement && time.Since(k.droppedAt) >= dropPause)
}

// due reports whether it is time to renew a token that is still usable. The caller holds mu.
func (k *Keeper) due(r record) bool {
	return !now().Before(r.RenewAt) && !r.paused() && (r.RefreshToken != "" || !k.client.Grant.NeedsLogin())
}
