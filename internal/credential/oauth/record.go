package oauth

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/oauth2"
)

const (
	recordVersion = 1

	// A token is renewed in the last quarter of its life, and no sooner than maxLead before its end.
	maxLead = 5 * time.Minute
	// unstatedLife is when a token that came with no expiry is renewed, if it can be.
	unstatedLife = time.Hour

	// After a failure the server is left alone for a second, and twice as long
	// each time up to longPause. It may ask for up to maxPause itself.
	longPause = time.Minute
	maxPause  = 5 * time.Minute

	// lockWait is longer than one request can take.
	lockWait = 45 * time.Second
)

// A record is what the store has for one credential. docs/credentials/oauth.md has the format.
type record struct {
	Version int `json:"version"`
	// Binding is a digest of what the token was granted for, and ClientBinding of the client alone.
	Binding       string `json:"binding"`
	ClientBinding string `json:"client_binding"`
	Server        server `json:"server"`

	AccessToken  string    `json:"access_token,omitempty"`
	RefreshToken string    `json:"refresh_token,omitempty"`
	Expires      time.Time `json:"expires,omitzero"`
	RenewAt      time.Time `json:"renew_at,omitzero"`
	Asked        []string  `json:"asked,omitempty"`
	Granted      []string  `json:"granted,omitempty"`

	// The last failure is stored so that every process waits it out.
	Problem  string    `json:"problem,omitempty"`
	Failures int       `json:"failures,omitempty"`
	RetryAt  time.Time `json:"retry_at,omitzero"`
}

// accept takes in a token that was asked for at the given time. A refresh token
// is taken even if the rest is of no use, since the one before it is spent.
func (r *record) accept(token *oauth2.Token, asked time.Time) error {
	r.RefreshToken = token.RefreshToken
	if !isVisibleASCII(token.AccessToken) {
		return fmt.Errorf("%s gave a token that can't go in a request", hostOf(r.Server.TokenURL))
	}
	r.AccessToken, r.Expires, r.RenewAt = token.AccessToken, time.Time{}, asked.Add(unstatedLife)
	if token.Expiry.After(asked) { // a negative life is some servers' way to state none
		life := time.Until(token.Expiry)
		r.Expires = asked.Add(life)
		r.RenewAt = r.Expires.Add(-min(life/4, maxLead))
	}
	// A server may leave the scopes out when they are as asked, or as before.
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

// paused ignores a pause that only a clock that was set back can explain.
func (r *record) paused() bool {
	left := r.RetryAt.Sub(now())
	return left > 0 && left <= maxPause
}

// splitScopes also splits at commas, which GitHub and Slack use.
func splitScopes(text string) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return r == ' ' || r == ',' })
}

// surplus returns the scopes that were granted without being asked for. To ask for none is to take any.
func (r *record) surplus() []string {
	asked := splitScopes(strings.Join(r.Asked, " "))
	return slices.DeleteFunc(slices.Clone(r.Granted), func(scope string) bool { return len(asked) == 0 || slices.Contains(asked, scope) })
}

// digest is part of the format. An empty field is left out, so that a new key changes no old digest.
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

// newRecord returns an empty record that is bound to the credential as it is now.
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
		// Here the secrets say whose token it is, and two runs may have different ones.
		fields["client_secret"], fields["private_key"], fields["subject_token"] = []string{s.client}, []string{s.privateKey}, []string{s.subjectToken}
		// A pause after a failure must not outlast the edit that mends it.
		fields["client_auth"], fields["key_id"], fields["subject_token_type"] = []string{c.ClientAuth}, []string{c.KeyID}, []string{c.SubjectTokenType}
	}
	return record{Version: recordVersion, Binding: digest(fields), ClientBinding: client}
}
