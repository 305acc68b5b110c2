// Package oauth gets, keeps, renews and revokes the tokens of oauth blocks.
//
// A Client speaks to the authorization server, and is all that login and logout
// need. A Keeper wraps one for the broker. Processes share a token through the
// secret store, under its lock, and a gateway's replicas through their database.
//
// Errors reach the sandbox and the log. None holds a secret, or anything that a
// server wrote but a host's name and a standard error code.
package oauth

import (
	"context"
	"fmt"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/postern/postern/internal/explain"
	"github.com/postern/postern/internal/secret"
	"github.com/postern/postern/internal/secret/tokenstore"
	"github.com/postern/postern/policy"
)

// A Client is one credential's client of its authorization server.
type Client struct {
	*policy.OAuth
	credential *policy.Credential
	places     secret.Places
	shared     tokenstore.Database // nil if tokens are kept in the secret store

	// These are nil where the policy has none.
	clientSecret, privateKey, subjectToken *secret.Source
}

// NewClient returns the client for a credential with an oauth block. It reads and sends nothing yet. places must have
// a Client. If shared is not nil, tokens are kept there instead of in the secret store.
func NewClient(credential *policy.Credential, places secret.Places, shared tokenstore.Database) *Client {
	if places.Logger == nil {
		places.Logger = hclog.NewNullLogger()
	}
	o := credential.OAuth
	return &Client{
		OAuth: o, credential: credential, places: places, shared: shared, clientSecret: places.Source(o.ClientSecret, false),
		privateKey: places.Source(o.PrivateKey, true), subjectToken: places.Source(o.SubjectToken, false),
	}
}

// secrets are what the policy's sources gave.
type secrets struct{ client, privateKey, subjectToken string }

func (c *Client) readSecrets(ctx context.Context) (secrets, error) {
	var s secrets
	for text, source := range map[*string]*secret.Source{&s.client: c.clientSecret, &s.privateKey: c.privateKey, &s.subjectToken: c.subjectToken} {
		if source == nil {
			continue
		}
		value, err := source.Get(ctx)
		if err != nil {
			return secrets{}, err
		}
		*text = value.Reveal()
	}
	return s, nil
}

// loginCommand is the fix for a log-in that is missing or dead.
func (c *Client) loginCommand() string {
	return fmt.Sprintf("run `postern login %s`", explain.ShellQuote(c.credential.Name))
}

// now has no monotonic reading: that clock stands still while a laptop sleeps, and a token's life doesn't.
func now() time.Time { return time.Now().UTC() }
