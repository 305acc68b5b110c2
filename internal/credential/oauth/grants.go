package oauth

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"

	"github.com/postern/postern/internal/secret"
	"github.com/postern/postern/policy"
)

const tokenTypePrefix = "urn:ietf:params:oauth:token-type:"

// issue gets a token with one of the grants that need no person. It changes rec only if a token is issued.
func (c *Client) issue(ctx context.Context, rec *record, s secrets) error {
	p, err := c.discover(ctx)
	if err != nil {
		return err
	}
	form := c.firstForm(p)
	switch c.Grant {
	case policy.JWTBearer:
		err = c.addAssertion(form, p, s.privateKey)
	case policy.TokenExchange:
		tokenType := cmp.Or(c.SubjectTokenType, "access_token")
		if !strings.Contains(tokenType, ":") {
			tokenType = tokenTypePrefix + tokenType
		}
		form.Set("grant_type", "urn:ietf:params:oauth:grant-type:token-exchange")
		form.Set("subject_token", s.subjectToken)
		form.Set("subject_token_type", tokenType)
		form.Set("requested_token_type", cmp.Or(form.Get("requested_token_type"), tokenTypePrefix+"access_token"))
	case RefreshGrant:
		form.Set("grant_type", "refresh_token")
		form.Set("refresh_token", s.refreshToken)
	default:
		form.Set("grant_type", "client_credentials")
	}
	if err != nil {
		return err
	}
	asked := now()
	token, err := c.connect(p.server, s.client).token(ctx, form)
	if e, ok := errors.AsType[*serverError](err); ok && e.code == "invalid_grant" && c.Grant == policy.JWTBearer && c.Audience == "" {
		e.message += "; check the key, or set audience if the server wants its issuer there"
	}
	if err != nil {
		return err
	}
	if token.AccessToken == s.subjectToken {
		return fmt.Errorf("%s gave the broad token back in place of a narrower one", hostOf(p.TokenURL))
	}
	// The grant can simply be repeated, so a refresh token would be one more secret to store for no benefit.
	token.RefreshToken = ""
	rec.Server, rec.Asked = p.server, p.scopes
	return rec.accept(token, asked)
}

// dropSecrets makes the sources fetch again, because the user may have replaced a secret that the server refused.
func (c *Client) dropSecrets(s secrets) {
	for source, text := range map[*secret.Source]string{c.clientSecret: s.client, c.privateKey: s.privateKey, c.subjectToken: s.subjectToken} {
		if source != nil {
			source.Drop(secret.NewValue(text))
		}
	}
}

// refresh spends rec's refresh token. Once the request is sent, only the HTTP client's timeout ends the wait, because
// the reply may hold the only valid refresh token.
func (c *Client) refresh(ctx context.Context, rec *record, s secrets) error {
	asked := now()
	token, err := c.connect(rec.Server, s.client).token(context.WithoutCancel(ctx),
		url.Values{"grant_type": {"refresh_token"}, "refresh_token": {rec.RefreshToken}})
	e, ok := errors.AsType[*serverError](err)
	switch {
	case !ok:
		return rec.accept(token, asked)
	case e.temporary():
	case e.code == "invalid_client" && c.clientSecret != nil:
		c.dropSecrets(s)
		e.message += "; check client_secret"
	default:
		// Treat any other refusal as final, because not every server answers invalid_grant to a dead refresh token.
		e.message = fmt.Sprintf("its log-in can't be renewed: %s; %s", e.message, c.loginCommand())
		e.wait = max(e.wait, longPause)
	}
	return e
}
