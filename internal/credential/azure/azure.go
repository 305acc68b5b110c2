// Package azure gets access tokens for credentials with an azure block, and knows which of Azure's calls return
// further credentials. Its errors may be shown to the sandbox.
package azure

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/postern/postern/internal/credential/oauth"
	"github.com/postern/postern/internal/secret"
	"github.com/postern/postern/policy"
)

// Token gets an access token for the block's audience, and returns how long it lasts. value is what the block's CLI
// has printed, or else its client secret.
func Token(ctx context.Context, a *policy.Azure, value secret.Value, places secret.Places) (secret.Value, time.Duration, error) {
	if a.CLI != nil {
		return parseCLIToken(value, time.Now())
	}
	q := oauth.Request{Secret: value.Reveal(), OAuth: policy.OAuth{
		Grant: policy.ClientCredentials, TokenURL: a.TokenURL, ClientID: a.ClientID, ClientAuth: "post", Scopes: []string{a.Scope()},
	}}
	token, life, err := q.Issue(ctx, places)
	if oauth.ErrorCode(err) != "" {
		err = fmt.Errorf("%w; check tenant, client_id and client_secret", err)
	}
	return token, life, err
}

// parseCLIToken reads the output of az account get-access-token.
func parseCLIToken(output secret.Value, now time.Time) (secret.Value, time.Duration, error) {
	var printed struct {
		Token string      `json:"accessToken"`
		Unix  json.Number `json:"expires_on"`
		Local string      `json:"expiresOn"` // all that az prints before version 2.54
	}
	text := output.Reveal()
	if len(text) > secret.MaxSize || json.Unmarshal([]byte(text), &printed) != nil || printed.Token == "" || !httpguts.ValidHeaderFieldValue(printed.Token) {
		return secret.Value{}, 0, errors.New("its cli did not print JSON with an accessToken")
	}
	expires, _ := time.ParseInLocation(time.DateTime, printed.Local, now.Location())
	if seconds, err := printed.Unix.Int64(); err == nil {
		expires = time.Unix(seconds, 0)
	}
	if !expires.After(now) {
		return secret.Value{}, 0, errors.New("its cli printed a token that has expired; run `az login` outside the sandbox")
	}
	return secret.NewValue(printed.Token), expires.Sub(now), nil
}
