package jwt

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"testing"

	"github.com/go-jose/go-jose/v4"
)

func TestSign(t *testing.T) {
	rsaKey, _ := rsa.GenerateKey(rand.Reader, 2048)
	p256, _ := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	p384, _ := ecdsa.GenerateKey(elliptic.P384(), rand.Reader)
	_, edKey, _ := ed25519.GenerateKey(nil)
	for _, c := range []struct {
		key   crypto.Signer
		keyID string
		want  jose.SignatureAlgorithm // empty for an error
	}{{rsaKey, "", jose.RS256}, {p256, "one", jose.ES256}, {p384, "", ""}, {edKey, "", ""}} {
		der, _ := x509.MarshalPKCS8PrivateKey(c.key)
		text := string(pem.EncodeToMemory(&pem.Block{Type: "EC PARAMETERS"})) + string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}))
		token, err := Sign(map[string]any{"iss": 7}, ParseKey(text), c.keyID)
		if (err != nil) != (c.want == "") {
			t.Fatalf("%T: got the error %v", c.key, err)
		} else if err != nil {
			continue
		}
		signed, err := jose.ParseSignedCompact(token, []jose.SignatureAlgorithm{c.want})
		if err != nil {
			t.Fatal(err)
		}
		header := signed.Signatures[0].Header
		if claims, err := signed.Verify(c.key.Public()); string(claims) != `{"iss":7}` || header.KeyID != c.keyID || header.ExtraHeaders["typ"] != "JWT" {
			t.Errorf("%s: got %s, %v with the header %+v", c.want, claims, err, header)
		}
	}
	if _, err := Sign(nil, ParseKey("no key"), ""); err == nil {
		t.Error("it signed without a key")
	}
}
