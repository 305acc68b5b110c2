package oidc

import (
	"crypto/ed25519"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-jose/go-jose/v4"

	"github.com/postern/postern/internal/secret"
	"github.com/postern/postern/policy"
)

// An issuer serves one key, or with none an error.
type issuer struct {
	mu      sync.Mutex
	key     ed25519.PrivateKey
	fetches int
}

func (i *issuer) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	i.mu.Lock()
	defer i.mu.Unlock()
	if i.fetches++; i.key == nil {
		w.WriteHeader(http.StatusServiceUnavailable)
		return
	}
	key, _ := json.Marshal(jose.JSONWebKey{Key: i.key.Public()})
	fmt.Fprintf(w, `{"keys": [{"kty": "unheard-of"}, %s]}`, key)
}

func (i *issuer) RoundTrip(r *http.Request) (*http.Response, error) {
	w := httptest.NewRecorder()
	i.ServeHTTP(w, r)
	return w.Result(), nil
}

func (i *issuer) use(key ed25519.PrivateKey) (fetches int) {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.key = key
	return i.fetches
}

func signed(t *testing.T, key jose.SigningKey, claims string) (*Token, error) {
	t.Helper()
	signer, err := jose.NewSigner(key, nil)
	if err != nil {
		t.Fatal(err)
	}
	object, _ := signer.Sign([]byte(claims))
	text, _ := object.CompactSerialize()
	return Parse(text)
}

func TestKeysRotateAndOutlastAnOutage(t *testing.T) { synctest.Test(t, keysRotateAndOutlastAnOutage) }

func keysRotateAndOutlastAnOutage(t *testing.T) {
	_, old, _ := ed25519.GenerateKey(nil)
	_, fresh, _ := ed25519.GenerateKey(nil)
	source := new(issuer)
	keys := NewKeys(policy.ClientToken{KeysURL: "https://issuer.test/keys"}, secret.Places{Client: &http.Client{Transport: source}})
	verify := func(key ed25519.PrivateKey) error {
		token, _ := signed(t, jose.SigningKey{Algorithm: jose.EdDSA, Key: key}, "{}")
		return keys.Verify(t.Context(), token)
	}
	want := func(when string, key ed25519.PrivateKey, taken bool) {
		t.Helper()
		if err := verify(key); (err == nil) != taken {
			t.Errorf("%s: %v", when, err)
		}
	}
	if _, down := errors.AsType[*UnavailableError](verify(old)); !down {
		t.Error("with no keys yet, the issuer was not called unavailable")
	}
	source.use(old)
	time.Sleep(firstPause)
	want("once the issuer is up", old, true)

	before := source.use(fresh)
	for range 50 {
		want("within the pause", fresh, false)
	}
	time.Sleep(refetchPause)
	want("after the pause", fresh, true)
	want("a key that was withdrawn", old, false)
	if after := source.use(nil); after != before+1 {
		t.Errorf("52 tokens caused %d fetches", after-before)
	}

	time.Sleep(100 * freshFor)
	want("an unknown key in an outage", old, false)
	want("a known key in an outage", fresh, true)
}

func TestSharedSecretsAreNoKeys(t *testing.T) {
	shared := make([]byte, 32)
	if _, err := signed(t, jose.SigningKey{Algorithm: jose.HS256, Key: shared}, "{}"); err == nil {
		t.Error("HS256 was taken")
	}
	key, _ := json.Marshal(jose.JSONWebKey{Key: shared})
	if _, err := parseKeys(fmt.Appendf(nil, `{"keys": [%s]}`, key)); err == nil {
		t.Error("a symmetric key was taken")
	}
}

func TestClaims(t *testing.T) {
	_, key, _ := ed25519.GenerateKey(nil)
	token, _ := signed(t, jose.SigningKey{Algorithm: jose.EdDSA, Key: key},
		`{"iss": "i", "aud": "a", "id": 65, "ok": true, "none": null, "groups": ["dev", "ops"], "https://corp.example/roles": {"main": "admin"}}`)
	for _, c := range []struct {
		name, pattern string
		fits          bool
	}{
		{"id", "65", true},
		{"id", "6", false},
		{"ok", "true", true},
		{"groups", "ops", true},
		{"groups", "dev,ops", false},
		{"https://corp.example/roles/main", "adm*", true},
		{"https://corp.example/roles", "*", false},
		{"none", "*", false},
		{"absent", "*", false},
		{"ID", "65", false},
	} {
		if token.Fits(policy.ClientToken{Issuer: "i", Audience: "a", Claims: map[string]string{c.name: c.pattern}}) != c.fits {
			t.Errorf("%+v", c)
		}
	}
}
