// Package oidc verifies the OpenID Connect tokens with which a gateway's clients identify themselves, such as those of
// a CI job or a Kubernetes pod.
package oidc

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-jose/go-jose/v4"

	"github.com/postern/postern/internal/util/glob"
	"github.com/postern/postern/policy"
)

const (
	// Leeway is how far the issuer's clock may differ from this one.
	Leeway  = 30 * time.Second
	maxSize = 16 << 10
	// lastSecond, in the year 9999, is the latest time that a claim can have.
	lastSecond = 253402300799
)

// A Token is a parsed JWT. Its claims must not be trusted until Keys.Verify has accepted it. No error in this package
// quotes a token.
type Token struct {
	signed *jose.JSONWebSignature
	claims object
}

type object map[string]json.RawMessage

// Parse parses a JWT without verifying it. It accepts only public-key algorithms.
func Parse(text string) (*Token, error) {
	if len(text) > maxSize {
		return nil, errors.New("the token is too long")
	}
	signed, err := jose.ParseSignedCompact(text, []jose.SignatureAlgorithm{
		jose.RS256, jose.RS384, jose.RS512, jose.PS256, jose.PS384, jose.PS512, jose.ES256, jose.ES384, jose.ES512, jose.EdDSA,
	})
	if err != nil {
		return nil, errors.New("the token is not a JWT that is signed with RSA, ECDSA or Ed25519")
	}
	t := &Token{signed: signed}
	if json.Unmarshal(signed.UnsafePayloadWithoutVerification(), &t.claims) != nil {
		return nil, errors.New("the token's claims are not a JSON object")
	}
	return t, nil
}

func (t *Token) text(claim string) (s string) {
	_ = json.Unmarshal(t.claims[claim], &s) // a claim that is not a string counts as missing
	return s
}

// Issuer returns the iss claim.
func (t *Token) Issuer() string { return t.text("iss") }

// Subject returns the sub claim.
func (t *Token) Subject() string { return t.text("sub") }

func (t *Token) time(claim string) (time.Time, bool) {
	seconds, err := strconv.ParseFloat(string(t.claims[claim]), 64)
	return time.Unix(int64(min(max(seconds, 0), lastSecond)), 0), err == nil
}

// Expires returns the exp claim.
func (t *Token) Expires() time.Time {
	end, _ := t.time("exp")
	return end
}

// CheckTime returns an error if the token has no expiry, has expired or is not valid yet.
func (t *Token) CheckTime(now time.Time) error {
	end, ends := t.time("exp")
	start, starts := t.time("nbf")
	switch {
	case !ends:
		return errors.New("the token has no expiry")
	case now.After(end.Add(Leeway)):
		return errors.New("the token has expired")
	case t.claims["nbf"] != nil && (!starts || now.Before(start.Add(-Leeway))):
		return errors.New("the token is not valid yet")
	}
	return nil
}

// IsFor reports whether the token names the audience.
func (t *Token) IsFor(audience string) bool {
	return slices.Contains(values(t.claims["aud"]), audience)
}

// Fits reports whether the token has the issuer, audience, subject and other claims that want requires.
func (t *Token) Fits(want policy.ClientToken) bool {
	if t.Issuer() != want.Issuer || !t.IsFor(want.Audience) || !want.AllowsSubject(t.Subject()) {
		return false
	}
	for name, pattern := range want.Claims {
		if !slices.ContainsFunc(values(t.claims.find(name)), glob.New(pattern).Match) {
			return false
		}
	}
	return true
}

// find returns the claim at a slash-separated path through nested objects. A name may contain slashes itself, as a URL
// does.
func (o object) find(name string) json.RawMessage {
	if value, ok := o[name]; ok {
		return value
	}
	for i := strings.LastIndexByte(name, '/'); i > 0; i = strings.LastIndexByte(name[:i], '/') {
		var inner object
		if json.Unmarshal(o[name[:i]], &inner) == nil {
			return inner.find(name[i+1:])
		}
	}
	return nil
}

// values returns a string, number or boolean as text, or each of those in a list.
func values(raw json.RawMessage) (texts []string) {
	var items []json.RawMessage
	if json.Unmarshal(raw, &items) != nil {
		items = []json.RawMessage{raw}
	}
	for _, item := range items {
		var text string
		switch {
		case len(item) == 0 || bytes.ContainsAny(item[:1], "{[n"):
		case json.Unmarshal(item, &text) == nil:
			texts = append(texts, text)
		default:
			texts = append(texts, string(item))
		}
	}
	return texts
}

// Verify returns nil if one of the issuer's keys has signed t.
func (k *Keys) Verify(ctx context.Context, t *Token) error {
	if t.signedByAny(k.current(ctx)) {
		return nil
	}
	// The issuer may have a new key.
	keys, err := k.refetch(ctx)
	switch {
	case t.signedByAny(keys):
		return nil
	case keys == nil && err != nil:
		return &UnavailableError{err}
	}
	return errors.New("the token's signature is not its issuer's")
}

func (t *Token) signedByAny(keys []jose.JSONWebKey) bool {
	header := t.signed.Signatures[0].Header
	return slices.ContainsFunc(keys, func(key jose.JSONWebKey) bool {
		if header.KeyID != "" && key.KeyID != "" && header.KeyID != key.KeyID || key.Algorithm != "" && key.Algorithm != header.Algorithm {
			return false
		}
		_, err := t.signed.Verify(key.Key)
		return err == nil
	})
}
