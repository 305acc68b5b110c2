package oauth

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"time"

	"golang.org/x/oauth2"

	"github.com/postern/postern/internal/secret/tokenstore"
)

const (
	recordVersion = 1

	// A token is renewed in the last quarter of its life, but no earlier than maxLead before it expires.
	maxLead = 5 * time.Minute
	// unstatedLife is the age at which a token without an expiry is renewed, if it can be.
	unstatedLife = time.Hour

	// The pause after a failure starts at one second and doubles up to longPause. With Retry-After, the server can ask
	// for up to maxPause.
	longPause = time.Minute
	maxPause  = 5 * time.Minute

	// lockWait is longer than one request can take.
	lockWait = 45 * time.Second
)

// A record is the stored state of one credential. docs/credentials/oauth.md describes the format.
type record struct {
	Version int `json:"version"`
	// Binding is a digest of the settings and hosts that the token was granted for, so that an edit of the policy can't
	// send it elsewhere. ClientBinding is a digest of only the server and the client id.
	Binding       string `json:"binding"`
	ClientBinding string `json:"client_binding"`
	Server        server `json:"server"`

	AccessToken  string    `json:"access_token,omitempty"`
	RefreshToken string    `json:"refresh_token,omitempty"`
	Expires      time.Time `json:"expires,omitzero"`
	RenewAt      time.Time `json:"renew_at,omitzero"`
	Asked        []string  `json:"asked,omitempty"`
	Granted      []string  `json:"granted,omitempty"`

	// The last failure is stored so that every process observes the pause.
	Problem  string    `json:"problem,omitempty"`
	Failures int       `json:"failures,omitempty"`
	RetryAt  time.Time `json:"retry_at,omitzero"`
}

// accept puts a new token in the record. asked is when it was requested. The refresh token is kept even if the access
// token is unusable, because the previous one is spent.
func (r *record) accept(token *oauth2.Token, asked time.Time) error {
	r.RefreshToken = token.RefreshToken
	if !isVisibleASCII(token.AccessToken) {
		return fmt.Errorf("%s gave a token that can't go in a request", hostOf(r.Server.TokenURL))
	}
	r.AccessToken, r.Expires, r.RenewAt = token.AccessToken, time.Time{}, asked.Add(unstatedLife)
	if token.Expiry.After(asked) { // some servers give a negative life to mean no expiry
		life := time.Until(token.Expiry)
		r.Expires = asked.Add(life)
		r.RenewAt = r.Expires.Add(-min(life/4, maxLead))
	}
	// A server may omit the scopes if they are the requested ones, or unchanged.
	switch scope := token.Extra("scope").(type) {
	case string:
		if scope != "" {
			r.Granted = splitScopes(scope)
		}
	case []any:
		r.Granted = splitScopes(strings.TrimSuffix(fmt.Sprintln(scope...), "\n"))
	}
	r.Problem, r.Failures, r.RetryAt = "", 0, time.Time{}
	return nil
}

func (r *record) fail(err error) {
	pause := min(time.Second<<min(max(r.Failures, 0), 10), longPause)
	if e, ok := errors.AsType[*serverError](err); ok {
		pause = max(pause, min(e.wait, maxPause))
	}
	r.Problem, r.Failures, r.RetryAt = err.Error(), r.Failures+1, now().Add(pause)
}

func (r *record) valid() bool {
	return r.AccessToken != "" && (r.Expires.IsZero() || now().Before(r.Expires))
}

// paused reports whether the pause after a failure is still running. It ignores a pause longer than maxPause, which
// means that the clock was set back.
func (r *record) paused() bool {
	left := r.RetryAt.Sub(now())
	return left > 0 && left <= maxPause
}

// splitScopes splits at spaces, and also at the commas that GitHub and Slack use.
func splitScopes(text string) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return r == ' ' || r == ',' })
}

// surplus returns the scopes that were granted but not requested. If none were requested, none is surplus.
func (r *record) surplus() []string {
	asked := splitScopes(strings.Join(r.Asked, " "))
	return slices.DeleteFunc(slices.Clone(r.Granted), func(scope string) bool { return len(asked) == 0 || slices.Contains(asked, scope) })
}

// digest hashes fields. It is part of the stored format. Empty values are left out, so that adding a policy key changes
// no existing digest.
func digest(fields map[string][]string) string {
	var lines []string
	for name, values := range fields {
		for _, value := range values {
			if value != "" {
				lines = append(lines, fmt.Sprintf("%s %x\n", name, value))
			}
		}
	}
	slices.Sort(lines)
	return fmt.Sprintf("%x", sha256.Sum256([]byte(strings.Join(lines, ""))))
}

// newRecord returns an empty record that is bound to the credential's current settings.
func (c *Client) newRecord(s secrets) record {
	fields := map[string][]string{"issuer": {c.Issuer}, "token_url": {c.TokenURL}, "client_id": {c.ClientID}}
	client := digest(fields)
	fields["grant"], fields["scope"], fields["to"] = []string{string(c.Grant)}, c.Scopes, c.credential.Destinations()
	fields["resource"], fields["audience"], fields["subject"] = []string{c.Resource}, []string{c.Audience}, []string{c.Subject}
	fields["login_at"] = []string{c.AuthorizationURL, c.DeviceURL}
	for key, value := range c.Params {
		fields["param"] = append(fields["param"], key+"="+value)
	}
	if !c.Grant.NeedsLogin() {
		// For these grants the secrets decide whose token it is, and two runs may have different ones.
		fields["client_secret"], fields["private_key"], fields["subject_token"] = []string{s.client}, []string{s.privateKey}, []string{s.subjectToken}
		// These are included so that correcting them ends the pause after a failure.
		fields["client_auth"], fields["key_id"], fields["subject_token_type"] = []string{c.ClientAuth}, []string{c.KeyID}, []string{c.SubjectTokenType}
	}
	return record{Version: recordVersion, Binding: digest(fields), ClientBinding: client}
}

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
