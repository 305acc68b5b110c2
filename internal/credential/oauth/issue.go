package oauth

import (
	"context"
	"errors"
	"time"

	"github.com/postern/postern/internal/secret"
	"github.com/postern/postern/policy"
)

// RefreshGrant spends a refresh token that belongs to another program. A policy can't name it, because it is safe only
// at a server that never rotates refresh tokens.
const RefreshGrant policy.Grant = "refresh_token"

// A Request asks for a token with a grant that needs no person, for a kind of credential that is built on OAuth.
type Request struct {
	policy.OAuth
	// These are the values of the grant's secrets. Those that it does not use are empty.
	Secret, Key, RefreshToken string
}

// Issue sends the request, and returns the token and how long it lasts. It stores nothing.
func (q *Request) Issue(ctx context.Context, places secret.Places) (secret.Value, time.Duration, error) {
	c := &Client{OAuth: &q.OAuth, places: places, privateKey: places.Source(q.PrivateKey, true)}
	var rec record
	if err := c.issue(ctx, &rec, secrets{client: q.Secret, privateKey: q.Key, refreshToken: q.RefreshToken}); err != nil {
		return secret.Value{}, 0, err
	} else if rec.Expires.IsZero() {
		return secret.NewValue(rec.AccessToken), unstatedLife, nil
	}
	return secret.NewValue(rec.AccessToken), time.Until(rec.Expires), nil
}

// ErrorCode returns the standard error code with which a server has refused a request, such as "invalid_grant", or "".
func ErrorCode(err error) string {
	if e, ok := errors.AsType[*serverError](err); ok {
		return e.code
	}
	return ""
}
