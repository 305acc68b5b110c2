package google

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"

	"github.com/postern/postern/internal/secret"
	"github.com/postern/postern/policy"
)

const userFile = `{"type": "authorized_user", "client_id": "app", "client_secret": "made-up", "refresh_token": "made-up-refresh", "quota_project_id": "payer"}`

func TestToken(t *testing.T) {
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	if err != nil {
		t.Fatal(err)
	}
	accountFile, _ := json.Marshal(map[string]string{
		"type": "service_account", "client_email": "robot@acme.test", "token_uri": "https://elsewhere.invalid/",
		"private_key": string(pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)})),
	})
	// The token names the scopes that were asked for.
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var claims struct{ Scope string }
		if signed, err := jose.ParseSignedCompact(r.PostFormValue("assertion"), []jose.SignatureAlgorithm{jose.RS256}); err == nil {
			payload, _ := signed.Verify(&key.PublicKey)
			_ = json.Unmarshal(payload, &claims)
		} else if r.PostFormValue("grant_type") == "refresh_token" && r.PostFormValue("refresh_token") == "made-up-refresh" && r.PostFormValue("client_secret") == "made-up" {
			claims.Scope = r.PostFormValue("scope")
		}
		if w.Header().Set("Content-Type", "application/json"); claims.Scope == "" {
			w.WriteHeader(http.StatusBadRequest)
			fmt.Fprint(w, `{"error": "invalid_grant", "error_description": "made-up"}`)
			return
		}
		fmt.Fprintf(w, `{"access_token": %q, "expires_in": 3600}`, strings.ReplaceAll(claims.Scope, " ", "+"))
	}))
	defer server.Close()
	g := &policy.Google{Cloud: policy.Cloud{TokenURL: server.URL}, Scopes: []string{"a", "b"}, Credentials: &policy.SecretSource{Env: "KEY"}}
	for text, want := range map[string]string{
		userFile:            "a+b",
		string(accountFile): "a+b",
		strings.Replace(userFile, "-refresh", "-ended", 1):       "gcloud auth application-default login",
		strings.Replace(string(accountFile), "BEGIN", "MANY", 1): `env("KEY") must be an RSA`,
	} {
		file, err := ParseFile(secret.NewValue(text))
		if err != nil {
			t.Fatal(err)
		}
		token, life, err := file.Token(t.Context(), g, secret.Places{Client: server.Client()})
		if err != nil && (!strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "made-up")) || err == nil && (token.Reveal() != want || life < time.Minute) {
			t.Errorf("%.40s: got %v for %v, want %s", text, err, life, want)
		}
	}
}

func TestFilesThatCannotBeUsed(t *testing.T) {
	for text, want := range map[string]string{
		"ya29.made-up": "not one of Google's",
		userFile + strings.Repeat(" ", secret.MaxSize):    "not one of Google's",
		`{"type": "external_account"}`:                    "print-access-token",
		`{"type": "authorized_user"}`:                     "no refresh token",
		`{"type": "x", "universe_domain": "example.com"}`: "another cloud",
		strings.Replace(userFile, "payer", `a\r\nb`, 1):   "no id",
	} {
		if _, err := ParseFile(secret.NewValue(text)); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%.60s: got %v, want %q", text, err, want)
		}
	}
}

func FuzzParseFile(f *testing.F) {
	f.Add(userFile)
	f.Add(`{"type": "service_account", "project_id": "made-up"}`)
	f.Fuzz(func(t *testing.T, text string) {
		file, err := ParseFile(secret.NewValue(text))
		if err != nil && strings.Contains(err.Error(), "made-up") || err == nil && strings.ContainsAny(file.Project+file.QuotaProject, "\r\n\"/ ") {
			t.Errorf("got %+v, %v", file, err)
		}
	})
}
