// Package oauth gets, stores, renews and revokes the tokens of credentials with an oauth block.
//
// A Client talks to the authorization server, and is all that postern login and logout need. A Keeper wraps a Client
// for the broker, and renews the token as needed. Processes share a token through the secret store, and a gateway's
// replicas through their database. Both have a lock, so that only one of them spends a refresh token.
//
// Errors are shown to the sandbox and written to the log. They contain no secret, and nothing from a server but a host
// name and a standard error code.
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

// A Client is the OAuth client of one credential.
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

// secrets are the values of the secret sources in the oauth block. Each is empty if the block has none.
type secrets struct {
	client, privateKey, subjectToken string
	refreshToken                     string // only Issue has one
}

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

// loginCommand returns the advice for a log-in that is missing or has ended.
func (c *Client) loginCommand() string {
	return fmt.Sprintf("run `postern login %s`", explain.ShellQuote(c.credential.Name))
}

// now returns the wall clock alone. The monotonic clock stops while a laptop sleeps, but tokens still expire.
func now() time.Time { return time.Now().UTC() }
