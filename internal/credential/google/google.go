// Package google gets access tokens for credentials with a google block, and knows which of Google's calls return
// further credentials. Its errors may be shown to the sandbox.
package google

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/postern/postern/internal/credential/oauth"
	"github.com/postern/postern/internal/secret"
	"github.com/postern/postern/policy"
)

// These are the types of credentials file that postern can use by itself.
const (
	user           = "authorized_user"
	serviceAccount = "service_account"
)

// ErrOtherType is wrapped by ParseFile's error for a file that only Google's own programs can use, such as one for
// impersonation or federation.
var ErrOtherType = errors.New(`use access_token = command("gcloud auth application-default print-access-token")`)

// A File is what postern reads from a credentials file. Its token_uri is ignored, so a file can't redirect a secret.
type File struct {
	Account      string // Account is an email address, if the file has one.
	Project      string
	QuotaProject string

	request oauth.Request
}

// ParseFile reads application default credentials, or a service account's key. Its errors follow the file's name.
func ParseFile(text secret.Value) (*File, error) {
	var f struct {
		Type         string `json:"type"`
		Account      string `json:"account"`
		Email        string `json:"client_email"`
		ClientID     string `json:"client_id"`
		ClientSecret string `json:"client_secret"`
		RefreshToken string `json:"refresh_token"`
		Project      string `json:"project_id"`
		QuotaProject string `json:"quota_project_id"`
		Universe     string `json:"universe_domain"`
	}
	switch data := text.Reveal(); {
	case len(data) > secret.MaxSize || json.Unmarshal([]byte(data), &f) != nil || f.Type == "":
		return nil, errors.New("is not one of Google's JSON credentials files")
	case f.Universe != "" && f.Universe != "googleapis.com":
		return nil, errors.New("is for another cloud than googleapis.com")
	case f.Project != "" && !policy.IsCloudID(f.Project), f.QuotaProject != "" && !policy.IsCloudID(f.QuotaProject):
		return nil, errors.New("names a project with something that is no id")
	case f.Type == serviceAccount:
		return &File{f.Email, f.Project, f.QuotaProject, oauth.Request{OAuth: policy.OAuth{Grant: policy.JWTBearer}, Key: data}}, nil
	case f.Type != user:
		return nil, fmt.Errorf("has neither a user's log-in nor a service account's key; %w", ErrOtherType)
	case f.RefreshToken == "" || f.ClientID == "":
		return nil, errors.New("has no refresh token; " + loginAdvice)
	}
	// Google does not rotate refresh tokens, and this file is meant for any program to use.
	return &File{f.Account, f.Project, f.QuotaProject, oauth.Request{
		OAuth:  policy.OAuth{Grant: oauth.RefreshGrant, ClientID: f.ClientID, ClientAuth: "post"},
		Secret: f.ClientSecret, RefreshToken: f.RefreshToken,
	}}, nil
}

const loginAdvice = "run `gcloud auth application-default login` outside the sandbox"

// Token gets an access token with the block's scopes, and returns how long it lasts.
func (f *File) Token(ctx context.Context, g *policy.Google, places secret.Places) (secret.Value, time.Duration, error) {
	q := f.request
	q.TokenURL, q.Scopes = g.TokenURL, g.Scopes
	if q.Grant == policy.JWTBearer {
		q.PrivateKey = g.Credentials
	}
	token, life, err := q.Issue(ctx, places)
	switch code := oauth.ErrorCode(err); {
	case code == "invalid_scope" && q.Grant == oauth.RefreshGrant:
		err = fmt.Errorf("%w; %s, with the credential's scopes in --scopes", err, loginAdvice)
	case code == "invalid_grant" && q.Grant == oauth.RefreshGrant:
		err = fmt.Errorf("the log-in has ended; %s", loginAdvice)
	case code == "invalid_grant":
		err = errors.New("the service account's key was refused; check that it still exists, and this machine's clock")
	}
	return token, life, err
}
