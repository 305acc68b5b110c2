package oauth

import (
	"cmp"
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"time"
)

const (
	// clockSkew is how far the server's clock may be behind.
	clockSkew     = 30 * time.Second
	assertionLife = 3 * time.Minute
)

// A googleKey is the JSON file of a Google service account. Its token_uri is
// not used: the policy says where the assertion goes.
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
		// Google wants the scopes signed, and a subject only to act as a user.
		key, keyID = google.PrivateKey, cmp.Or(keyID, google.PrivateKeyID)
		claims["iss"], claims["scope"] = google.Email, form.Get("scope")
		if form.Del("scope"); c.Subject != "" {
			claims["sub"] = c.Subject
		}
	}
	assertion, ok := sign(claims, parseKey(key), keyID)
	if !ok {
		return fmt.Errorf("%s must be an RSA or P-256 private key, as PEM with no passphrase", c.privateKey)
	}
	form.Set("grant_type", "urn:ietf:params:oauth:grant-type:jwt-bearer")
	form.Set("assertion", assertion)
	return nil
}

// parseKey returns the first private key in text, or nil.
func parseKey(text string) crypto.PrivateKey {
	for block, rest := pem.Decode([]byte(text)); block != nil; block, rest = pem.Decode(rest) {
		if key, err := x509.ParsePKCS8PrivateKey(block.Bytes); err == nil {
			return key
		} else if key, err := x509.ParsePKCS1PrivateKey(block.Bytes); err == nil {
			return key
		} else if key, err := x509.ParseECPrivateKey(block.Bytes); err == nil {
			return key
		}
	}
	return nil
}

// sign makes a JWT with RS256 or ES256. x/oauth2's own has only the first, and no jti.
func sign(claims map[string]any, key crypto.PrivateKey, keyID string) (jwt string, ok bool) {
	encode := base64.RawURLEncoding.EncodeToString
	digest := func(algorithm string) []byte {
		header := map[string]string{"typ": "JWT", "alg": algorithm}
		if keyID != "" {
			header["kid"] = keyID
		}
		head, _ := json.Marshal(header) // text and numbers
		body, _ := json.Marshal(claims)
		jwt = encode(head) + "." + encode(body)
		sum := sha256.Sum256([]byte(jwt))
		return sum[:]
	}
	var signature []byte
	switch key := key.(type) {
	case *rsa.PrivateKey:
		signature, _ = rsa.SignPKCS1v15(nil, key, crypto.SHA256, digest("RS256"))
	case *ecdsa.PrivateKey:
		if r, s, err := ecdsa.Sign(rand.Reader, key, digest("ES256")); err == nil && key.Curve == elliptic.P256() {
			signature = append(r.FillBytes(make([]byte, 32)), s.FillBytes(make([]byte, 32))...)
		}
	}
	return jwt + "." + encode(signature), signature != nil
}
