// Package keypair reads a client certificate and its private key from PEM. Its errors say what the user can do, and
// quote nothing of the key.
package keypair

import (
	"crypto/tls"
	"errors"
	"fmt"
	"strings"
	"time"
)

// MaxSize is the most bytes that a certificate with its chain may have, and likewise a key.
const MaxSize = 64 << 10

// Parse returns the certificate, whose Leaf is set. Both arguments may be the same text.
func Parse(certificate, key string) (*tls.Certificate, error) {
	switch {
	case len(certificate) > MaxSize || len(key) > MaxSize:
		return nil, fmt.Errorf("the certificate or its key is larger than %d KiB", MaxSize>>10)
	case !strings.Contains(certificate, "-----BEGIN CERTIFICATE-----"):
		return nil, errors.New("it holds no certificate in PEM")
	case strings.Contains(key, "ENCRYPTED PRIVATE KEY-----") || strings.Contains(key, "Proc-Type: 4,ENCRYPTED"):
		return nil, errors.New("its key has a passphrase; keep the key in postern's store instead: openssl pkey -in KEY | postern secret set NAME")
	case !strings.Contains(key, "PRIVATE KEY-----"):
		return nil, errors.New("no private key in PEM was given with it")
	}
	pair, err := tls.X509KeyPair([]byte(certificate), []byte(key))
	switch {
	case err != nil && strings.Contains(err.Error(), "does not match"):
		return nil, errors.New("the key does not belong to the certificate, which must come first in its chain")
	case err != nil || pair.Leaf == nil:
		return nil, errors.New("the certificate or its key is damaged, or of a type that TLS does not use")
	}
	return &pair, nil
}

// CheckExpiry returns an error if the certificate has expired. Servers seldom say that this is why they hang up.
func CheckExpiry(pair *tls.Certificate) error {
	if end := pair.Leaf.NotAfter; time.Now().After(end) {
		return fmt.Errorf("the certificate expired on %s; renew it outside the sandbox", end.UTC().Format("2006-01-02 at 15:04 UTC"))
	}
	return nil
}
