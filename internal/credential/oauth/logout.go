package oauth

import (
	"cmp"
	"context"
	"errors"
	"net/url"
)

// ErrNoRevocation means that the server has no revocation endpoint, so its tokens can only be forgotten.
var ErrNoRevocation = errors.New("no revocation endpoint is known")

// A Logout says whether any tokens were stored, and whether they were revoked.
type Logout struct {
	Found      bool
	NotRevoked error // if not nil, the server may still accept the tokens
}

// Logout revokes the stored tokens by RFC 7009, and forgets them whether or not that works.
func (c *Client) Logout(ctx context.Context) (Logout, error) {
	var out Logout
	// Clear both slots, because the policy may have had another grant when the token was stored.
	for _, login := range []bool{true, false} {
		slot, err := c.slot(login)
		if err == nil {
			err = c.clearSlot(ctx, slot, &out)
		}
		if err != nil {
			return out, err
		}
	}
	return out, nil
}

func (c *Client) clearSlot(ctx context.Context, s slot, out *Logout) error {
	if has, err := s.Has(); !has {
		return err
	}
	held, err := s.lock(ctx, lockWait)
	if err != nil {
		return err
	}
	defer held.Unlock()
	switch rec, err := s.read(); {
	case errors.Is(err, errNewer):
		return err
	case err != nil:
		out.Found, out.NotRevoked = true, err
	case rec.AccessToken != "":
		out.Found, out.NotRevoked = true, cmp.Or(out.NotRevoked, c.revoke(ctx, rec))
	}
	return held.Delete()
}

// sameServer reports whether the policy still names the server and the client that rec came from.
func (c *Client) sameServer(rec record) bool {
	return rec.ClientBinding == c.newRecord(secrets{}).ClientBinding && (!c.resourceNamesIssuer() || c.isResource(rec.Server.Resource))
}

func (c *Client) revoke(ctx context.Context, rec record) error {
	endpoint, clientSecret := rec.Server.RevocationURL, ""
	// If the policy has been edited, its secret and endpoint may belong to another server.
	if c.sameServer(rec) {
		if endpoint = cmp.Or(c.RevocationURL, endpoint); endpoint != "" && c.clientSecret != nil {
			value, err := c.clientSecret.Get(ctx)
			if err != nil {
				return err
			}
			clientSecret = value.Reveal()
		}
	}
	if endpoint == "" {
		return ErrNoRevocation
	}
	revoke := func(hint, token string) error {
		return c.connect(rec.Server, clientSecret).post(ctx, endpoint, url.Values{"token": {token}, "token_type_hint": {hint}}, nil)
	}
	if rec.RefreshToken == "" {
		return revoke("access_token", rec.AccessToken)
	}
	if err := revoke("refresh_token", rec.RefreshToken); err != nil {
		return err
	}
	// That should have revoked the access token too, and some servers then answer with an error.
	_ = revoke("access_token", rec.AccessToken)
	return nil
}
