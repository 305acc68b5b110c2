package oauth

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"time"

	"github.com/postern/postern/internal/credential/jwt"
)

const (
	// clockSkew is how far the server's clock may be behind this machine's.
	clockSkew     = 30 * time.Second
	assertionLife = 3 * time.Minute
)

// A googleKey is the JSON key file of a Google service account. Its token_uri is ignored, because the policy says where
// the assertion goes.
type googleKey struct {
	Type         string `json:"type"`
	Email        string `json:"client_email"`
	PrivateKey   string `json:"private_key"`
	PrivateKeyID string `json:"private_key_id"`
}

// addAssertion makes form a JWT bearer grant, as in RFC 7523.
func (c *Client) addAssertion(form url.Values, p *provider, key string) error {
	claims := map[string]any{
		"aud": cmp.Or(c.Audience, p.TokenURL), "jti": rand.Text(),
		"iat": now().Add(-clockSkew).Unix(), "exp": now().Add(assertionLife).Unix(),
	}
	form.Del("audience")
	keyID := c.KeyID
	var google googleKey
	switch isFile := strings.HasPrefix(key, "{"); {
	case !isFile && c.ClientID == "":
		return errors.New("a PEM key needs client_id in the oauth block, to name who signs")
	case !isFile:
		claims["iss"], claims["sub"] = c.ClientID, cmp.Or(c.Subject, c.ClientID)
	case json.Unmarshal([]byte(key), &google) == nil && google.Type == "authorized_user":
		return fmt.Errorf(`%s holds another program's refresh token, which postern won't spend; use a service account's key, or grant = "authorization_code"`, c.privateKey)
	case google.Type != "service_account" || google.Email == "":
		return fmt.Errorf("%s is not the key file of a Google service account", c.privateKey)
	default:
		// Google wants the scopes in the assertion, and a subject only for acting as a user.
		key, keyID = google.PrivateKey, cmp.Or(keyID, google.PrivateKeyID)
		claims["iss"], claims["scope"] = google.Email, form.Get("scope")
		if form.Del("scope"); c.Subject != "" {
			claims["sub"] = c.Subject
		}
	}
	assertion, err := jwt.Sign(claims, jwt.ParseKey(key), keyID)
	if err != nil {
		return fmt.Errorf("%s must be an RSA or P-256 private key, as PEM with no passphrase", c.privateKey)
	}
	form.Set("grant_type", "urn:ietf:params:oauth:grant-type:jwt-bearer")
	form.Set("assertion", assertion)
	return nil
}
