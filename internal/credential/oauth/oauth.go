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
	"net/http"
	"time"

	"github.com/postern/postern/internal/explain"
	"github.com/postern/postern/internal/secret"
	"github.com/postern/postern/internal/secret/tokenstore"
	"github.com/postern/postern/policy"
)

// A Client is one credential's client of its authorization server.
type Client struct {
	*policy.OAuth
	// Shared, if it is set before use, keeps the tokens in place of the secret store.
	Shared tokenstore.Database

	credential *policy.Credential
	http       *http.Client
	environ    []string

	// These are nil where the policy has none.
	clientSecret, privateKey, subjectToken *secret.Source
}

// NewClient reads and sends nothing yet. places must have a Client.
func NewClient(credential *policy.Credential, places secret.Places) *Client {
	source := func(s *policy.SecretSource, text bool) *secret.Source {
		if s == nil {
			return nil
		}
		return &secret.Source{SecretSource: *s, Places: places, Text: text}
	}
	o := credential.OAuth
	return &Client{
		OAuth: o, credential: credential, http: places.Client, environ: places.Environ,
		clientSecret: source(o.ClientSecret, false), privateKey: source(o.PrivateKey, true), subjectToken: source(o.SubjectToken, false),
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
