// Package jwt signs the JSON Web Tokens with which a GitHub App or an OAuth client proves that it has its private key.
package jwt

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"

	"github.com/go-jose/go-jose/v4"
)

// ParseKey returns the first unencrypted private key in a PEM text, or nil if there is none.
func ParseKey(text string) crypto.PrivateKey {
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

// Sign returns a JWT that is signed with RS256 for an RSA key, or ES256 for a P-256 key. Any other key is an error.
// keyID may be empty.
func Sign(claims map[string]any, key crypto.PrivateKey, keyID string) (string, error) {
	algorithm, options := jose.RS256, new(jose.SignerOptions).WithType("JWT")
	if _, ok := key.(*ecdsa.PrivateKey); ok {
		algorithm = jose.ES256
	}
	if keyID != "" {
		options.WithHeader("kid", keyID)
	}
	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: algorithm, Key: key}, options)
	if err != nil {
		return "", err
	}
	payload, err := json.Marshal(claims)
	if err != nil {
		return "", err
	}
	signed, err := signer.Sign(payload)
	if err != nil {
		return "", err
	}
	return signed.CompactSerialize()
}
