package broker_test

import (
	"bytes"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/postern/postern/broker"
	"github.com/postern/postern/policy"
)

// An issuer is a mock OAuth server, GitHub API, STS and Vault. Every secret in these tests contains "made-up".
type issuer struct {
	issued atomic.Int32
	down   atomic.Bool
}

func (i *issuer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	if i.down.Load() {
		// A careless server quotes the request, secrets included.
		w.WriteHeader(http.StatusInternalServerError)
		body, _ := io.ReadAll(r.Body)
		fmt.Fprintf(w, `{"error": %q}`, fmt.Sprint("made-up ", r.Header, string(body)))
		return
	} else if strings.HasPrefix(r.URL.Path, "/v1/sys/") {
		fmt.Fprint(w, `{"data": {"path": "kv/", "options": {"version": "2"}}}`)
		return
	}
	token, end := fmt.Sprint("made-up-token-", i.issued.Add(1)), time.Now().Add(time.Hour).Format(time.RFC3339)
	if r.URL.Path == "/" {
		fmt.Fprintf(w, `<R><AssumeRoleResult><Credentials><AccessKeyId>%s</AccessKeyId><SecretAccessKey>made-up-secret</SecretAccessKey>
			<SessionToken>made-up-session</SessionToken><Expiration>%s</Expiration></Credentials></AssumeRoleResult></R>`, token, end)
		return
	}
	fmt.Fprintf(w, `{"access_token": %q, "expires_in": 3600, "token": %[1]q, "expires_at": %q, "data": {"data": {"key": %[1]q}}}`, token, end)
}

func TestTheDebugLogFollowsATokenAndHoldsNoSecret(t *testing.T) {
	appKey, err := rsa.GenerateKey(rand.Reader, 2048)
	must(t, err)
	appPEM := string(pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(appKey)}))
	fetched := []string{`why="first use"`, "fetched", "the server rejected the secret", "why=rejected", "fetched"}
	failed := []string{"fetch failed", "request failed for lack of a secret"}
	for name, c := range map[string]struct {
		block          string
		first, another []string // the lines of a first broker, and of a second one for which the issuer is down
	}{
		"command": {`secret = command("sh", "-c", "[ ! -e down ] && echo >>runs && echo made-up-token-$(wc -l <runs)")`, fetched, failed},
		"vault":   {`secret = vault("kv/api", "key")`, fetched, failed},
		"github_app": {
			`github_app {;app_id = "1";installation_id = "2";private_key = env("APP_KEY");api_url = "URL";repositories = ["a/b"];permissions = { contents = "read" };}`,
			fetched, failed,
		},
		"aws": {
			`aws {;services = ["sqs"];regions = ["eu-west-1"];access_key_id = env("K");secret_access_key = env("K");` +
				`assume_role {;arn = "arn:aws:iam::123456789012:role/a";sts_url = "URL";};}`,
			fetched, failed,
		},
		"oauth": {
			`oauth {;grant = "client_credentials";token_url = "URL/token";client_id = "app";client_secret = env("K");}`,
			[]string{`why="first use"`, "got a token", "the server rejected the secret", "why=rejected", "got a token"},
			[]string{"reusing the stored token", "the server rejected the secret", "why=rejected", "can't get a new token", "request failed"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			var mock issuer
			server := httptest.NewTLSServer(&mock)
			defer server.Close()
			f := fixture{T: t, dir: t.TempDir()}
			f.write("ca.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})))
			f.write("policy.hcl", "upstream { ca_files = [\"ca.pem\"] }\n"+credential("api", strings.NewReplacer(";", "\n", "URL", server.URL).Replace(c.block)))
			p, err := policy.Load(policy.Config{Files: []policy.File{{Layer: policy.User, Path: filepath.Join(f.dir, "policy.hcl")}}})
			must(t, err)
			environ := []string{
				"PATH=/usr/bin:/bin", "HOME=" + f.dir, "DBUS_SESSION_BUS_ADDRESS=none",
				"K=" + key, "APP_KEY=" + appPEM, "VAULT_ADDR=" + server.URL, "VAULT_TOKEN=made-up-vault-token",
				"VAULT_CACERT=" + filepath.Join(f.dir, "ca.pem"),
			}

			// request makes one request through a new broker, to a server that accepts only the given token.
			request := func(accepted string, wantStatus int, wantLines []string) {
				t.Helper()
				var log bytes.Buffer
				var mu sync.Mutex
				logger := hclog.New(&hclog.LoggerOptions{Level: hclog.Debug, Output: &log, Mutex: &mu})
				b := broker.New(broker.Config{Policy: p, Environ: environ, Logger: logger})
				r := get(t.Context(), "/")
				use, _ := b.Select(r, p.Credentials(), p.Credentials())
				status := 0
				if resp, err := use.Send(r, site(func(w http.ResponseWriter, r *http.Request) {
					if !strings.Contains(r.Header.Get("Authorization"), accepted) {
						http.Error(w, "ExpiredToken "+r.Header.Get("Authorization"), http.StatusUnauthorized)
					}
				})); err == nil {
					status = resp.StatusCode
					resp.Body.Close()
				}
				mu.Lock()
				defer mu.Unlock()
				all := log.String()
				if status != wantStatus || !strings.Contains(all, "credential=api") {
					t.Errorf("got status %d, and the log:\n%s", status, all)
				}
				rest := all
				for _, want := range wantLines {
					var found bool
					if _, rest, found = strings.Cut(rest, want); !found {
						t.Fatalf("the log lacks %q in its place:\n%s", want, all)
					}
				}
				for _, secret := range []string{"made-up", "eyJ", strings.Split(appPEM, "\n")[3]} { // a JWT begins with eyJ
					if strings.Contains(all, secret) {
						t.Errorf("the log holds %q:\n%s", secret, all)
					}
				}
			}
			request("made-up-token-2", http.StatusOK, c.first)
			mock.down.Store(true)
			f.write("down", "")
			request("made-up-token-3", 0, c.another)
		})
	}
}
