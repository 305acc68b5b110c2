//go:build linux

package tokens

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/test/e2e"
)

func TestOAuthClientCredentials(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		s := newAuthServer(w, nil)
		block := []string{`grant = "client_credentials"`, `client_secret = env("CLIENT_SECRET")`, `scopes = ["read"]`}
		w.Policy(oauthPolicy(append(block, `client_id = "machine"`, `issuer = "https://auth.test"`)...))
		w.Outside(askAPI).Says("the API wants a token")
		w.Inside(askAPI).Prints("read")
		w.WantLogged(audit.Event{Kind: audit.Token, Reason: audit.Issued, Credential: "crm"})
		w.Inside(`test "$(` + askAPI + `echo)" = "$CRM_TOKEN" && env`).Succeeds().Omits(append(s.issued(), oauthClientSecret)...)
		s.wantTaken("client_credentials")

		// A 401 brings a new token, and the client never sees it.
		s.ask("/token/revocation", url.Values{"token": s.issued()})
		w.Inside(askAPI).Prints("read").Omits("more scopes")
		s.wantTaken("client_credentials")

		// The stored token is not for a run that lacks the secret.
		w.Outside("CLIENT_SECRET=wrong-secret " + e2e.Binary() + " run -- " + askAPI).Says("auth.test answered 401 (invalid_client)").Omits("wrong-secret")

		w.Policy(oauthPolicy(append(block, `client_id = "poster"`, `client_auth = "post"`, `token_url = "https://auth.test/token"`)...))
		s.onToken(func(_ string, answer map[string]any) { answer["scope"] = "read write" })
		for range 2 { // the run that gets the token, and one that finds it stored
			w.Inside(askAPI).Prints("read").Says("credential.crm: its token has more scopes than were asked for")
			w.WantLogged(audit.Event{Kind: audit.Token, Reason: audit.TooBroad})
		}
		w.Postern("login", "crm").Succeeds().Says("scopes that were not asked for: write")
		w.Postern("logout", "crm").Succeeds().Says("did not revoke them: no revocation endpoint is known")
		s.wantNoTokenOnDisk()
	})
}

// newSigningKey writes a P-256 key to a file, and returns its public half. Both are PEM.
func newSigningKey(w *e2e.World, file string) string {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	w.Must(err)
	der, err := x509.MarshalPKCS8PrivateKey(key)
	w.Must(err)
	w.Write(file, string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der})))
	der, err = x509.MarshalPKIXPublicKey(key.Public())
	w.Must(err)
	return string(pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: der}))
}

// The example server of zitadel/oidc takes none of these.
func TestOAuthJWTBearerWithP256ASubjectAndTheDefaultAudience(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		s := newAuthServer(w, map[string]string{"ec": newSigningKey(w, "~/keys/ec")})
		newSigningKey(w, "~/keys/stranger")
		signWith := func(file string) e2e.Result {
			w.Policy(oauthPolicy(`grant = "jwt_bearer"`, `issuer = "https://auth.test"`, `client_id = "signer"`, `subject = "robot"`,
				`scopes = ["write"]`, `key_id = "ec"`, `private_key = file("~/keys/`+file+`")`))
			return w.Inside(askAPI)
		}
		signWith("ec").Prints("write")
		signWith("stranger").Says("invalid_grant")
		s.wantNoTokenOnDisk()
	})
}

// script makes a program.
func (s *authServer) script(name, text string) string {
	s.Write(name, "#!/bin/sh\n"+text+"\n")
	s.Must(os.Chmod(s.Path(name), 0o755))
	return s.Path(name)
}

func TestOAuthCodeFlowInChromium(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		w.Need("chromium")
		s := newAuthServer(w, nil)
		w.Policy(codePolicy)
		pidFile := filepath.Join(w.Dir, "browser.pid")
		// The debugging port keeps a headless browser open. It lies in the test's own network.
		w.Env = append(w.Env, "BROWSER="+s.script("~/bin/browser", fmt.Sprintf(`echo $$ >%[1]s
			HOME=%[2]s TMPDIR=%[2]s exec chromium --headless --no-sandbox --disable-gpu --disable-background-networking \
				--ignore-certificate-errors --remote-debugging-port=0 --user-data-dir=%[2]s/profile "$1"`, pidFile, w.Dir)))
		w.Cleanup(func() {
			text, _ := os.ReadFile(pidFile)
			if pid, err := strconv.Atoi(strings.TrimSpace(string(text))); err == nil {
				_ = syscall.Kill(-pid, syscall.SIGKILL)
			}
		})
		w.Postern("login", "crm").Succeeds().Says("log in at https://auth.test/auth?", "code_challenge_method=S256", "logged in").Omits(s.issued()...)
		s.wantTaken("authorization_code")
		if agent := w.Net.Requests(); !strings.Contains(fmt.Sprint(agent), "HeadlessChrome") {
			w.Error("the server never met Chromium")
		}
		w.Inside(askAPI).Prints("openid offline_access read")
		s.wantNoTokenOnDisk()
	})
}

func TestOAuthDeviceFlowAndFixedRedirect(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		s := newAuthServer(w, nil)
		client := []string{`client_id = "fixed"`, `client_secret = env("CLIENT_SECRET")`, `token_url = "https://auth.test/token"`}
		w.Policy(oauthPolicy(append(client, `grant = "device_code"`, `device_url = "https://auth.test/device/auth"`, `scopes = ["openid", "read"]`)...))
		p, page := s.beginLogin("--no-browser")
		w.Eventually("postern has been told to wait", func() bool { return s.taken() != "" })
		s.visit(page)
		p.Wait().Succeeds()
		w.Inside(askAPI).Prints("openid read")

		w.Policy(oauthPolicy(append(client, `grant = "authorization_code"`, `authorization_url = "https://auth.test/auth"`,
			`redirect_url = "http://localhost:8976/back"`, `scopes = ["openid", "write"]`)...))
		p, page = s.beginLogin("--no-browser")
		w.Postern("login", "crm").Exits(1).Says("can't wait for the browser", "address already in use")
		s.taken()
		w.Outside("curl -sS 'http://localhost:8976/back?code=planted&state=guessed'").Says("not the log-in that postern is waiting for")
		s.wantTaken("")
		if text := s.visit(page); !strings.Contains(text, "postern has the answer") {
			w.Errorf("the browser shows %q", text)
		}
		p.Wait().Succeeds()
		w.Inside(askAPI).Prints("openid write")
	})
}

func TestOAuthForAnMCPServer(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		s := newAuthServer(w, nil)
		// The server refuses a token that was not asked for with its name.
		w.Policy(codePolicy)
		s.login()
		w.Inside(askAPI + "mcp").Says("the API wants a token")

		w.Policy(oauthPolicy(`grant = "authorization_code"`, `resource = "https://api.test/mcp"`))
		s.loginExpired()
		w.Inside(askAPI + "mcp").Prints("read")
		s.wantTaken("refresh_token")
		w.Postern("logout", "crm").Succeeds().Says("revoked")
	})
}

// An address that appears while a page loads makes Chromium drop the request.
func TestTheTestNetworkGainsNoAddressLater(t *testing.T) {
	t.Parallel()
	e2e.NewWorld(t, false).Outside("cat /proc/net/if_inet6 /proc/net/dev").Says("near").Omits("fe80")
}
