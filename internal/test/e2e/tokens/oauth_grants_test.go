//go:build linux

package e2e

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
)

func TestOAuthClientCredentials(t *testing.T) {
	eachUser(t, func(w *world) {
		s := newAuthServer(w, nil)
		block := []string{`grant = "client_credentials"`, `client_secret = env("CLIENT_SECRET")`, `scopes = ["read"]`}
		w.policy(oauthPolicy(append(block, `client_id = "machine"`, `issuer = "https://auth.test"`)...))
		w.outside(askAPI).says("the API wants a token")
		w.inside(askAPI).prints("read")
		w.logged(audit.Event{Kind: audit.Token, Reason: audit.Issued, Credential: "crm"})
		w.inside(`test "$(` + askAPI + `echo)" = "$CRM_TOKEN" && env`).succeeds().omits(append(s.issued(), oauthClientSecret)...)
		s.wantTaken("client_credentials")

		// A 401 brings a new token, and the client never sees it.
		s.ask("/token/revocation", url.Values{"token": s.issued()})
		w.inside(askAPI).prints("read").omits("more scopes")
		s.wantTaken("client_credentials")

		// The stored token is not for a run that lacks the secret.
		w.outside("CLIENT_SECRET=wrong-secret " + binary() + " run -- " + askAPI).says("auth.test answered 401 (invalid_client)").omits("wrong-secret")

		w.policy(oauthPolicy(append(block, `client_id = "poster"`, `client_auth = "post"`, `token_url = "https://auth.test/token"`)...))
		s.onToken(func(_ string, answer map[string]any) { answer["scope"] = "read write" })
		for range 2 { // the run that gets the token, and one that finds it stored
			w.inside(askAPI).prints("read").says("credential.crm: its token has more scopes than were asked for")
			w.logged(audit.Event{Kind: audit.Token, Reason: audit.TooBroad})
		}
		w.postern("login", "crm").succeeds().says("scopes that were not asked for: write")
		w.postern("logout", "crm").succeeds().says("did not revoke them: no revocation endpoint is known")
		s.wantNoTokenOnDisk()
	})
}

// newSigningKey writes a P-256 key to a file, and returns its public half. Both are PEM.
func newSigningKey(w *world, file string) string {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	w.must(err)
	der, err := x509.MarshalPKCS8PrivateKey(key)
	w.must(err)
	w.write(file, string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der})))
	der, err = x509.MarshalPKIXPublicKey(key.Public())
	w.must(err)
	return string(pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: der}))
}

// The example server of zitadel/oidc takes none of these.
func TestOAuthJWTBearerWithP256ASubjectAndTheDefaultAudience(t *testing.T) {
	eachUser(t, func(w *world) {
		s := newAuthServer(w, map[string]string{"ec": newSigningKey(w, "~/keys/ec")})
		newSigningKey(w, "~/keys/stranger")
		signWith := func(file string) result {
			w.policy(oauthPolicy(`grant = "jwt_bearer"`, `issuer = "https://auth.test"`, `client_id = "signer"`, `subject = "robot"`,
				`scopes = ["write"]`, `key_id = "ec"`, `private_key = file("~/keys/`+file+`")`))
			return w.inside(askAPI)
		}
		signWith("ec").prints("write")
		signWith("stranger").says("invalid_grant")
		s.wantNoTokenOnDisk()
	})
}

// script makes a program.
func (s *authServer) script(name, text string) string {
	s.write(name, "#!/bin/sh\n"+text+"\n")
	s.must(os.Chmod(s.path(name), 0o755))
	return s.path(name)
}

func TestOAuthCodeFlowInChromium(t *testing.T) {
	eachUser(t, func(w *world) {
		w.need("chromium")
		s := newAuthServer(w, nil)
		w.policy(codePolicy)
		pidFile := filepath.Join(w.dir, "browser.pid")
		// The debugging port keeps a headless browser open. It lies in the test's own network.
		w.env = append(w.env, "BROWSER="+s.script("~/bin/browser", fmt.Sprintf(`echo $$ >%[1]s
			HOME=%[2]s TMPDIR=%[2]s exec chromium --headless --no-sandbox --disable-gpu --disable-background-networking \
				--ignore-certificate-errors --remote-debugging-port=0 --user-data-dir=%[2]s/profile "$1"`, pidFile, w.dir)))
		w.Cleanup(func() {
			text, _ := os.ReadFile(pidFile)
			if pid, err := strconv.Atoi(strings.TrimSpace(string(text))); err == nil {
				_ = syscall.Kill(-pid, syscall.SIGKILL)
			}
		})
		w.postern("login", "crm").succeeds().says("log in at https://auth.test/auth?", "code_challenge_method=S256", "logged in").omits(s.issued()...)
		s.wantTaken("authorization_code")
		if agent := w.net.Requests(); !strings.Contains(fmt.Sprint(agent), "HeadlessChrome") {
			w.Error("the server never met Chromium")
		}
		w.inside(askAPI).prints("openid offline_access read")
		s.wantNoTokenOnDisk()
	})
}

func TestOAuthDeviceFlowAndFixedRedirect(t *testing.T) {
	eachUser(t, func(w *world) {
		s := newAuthServer(w, nil)
		client := []string{`client_id = "fixed"`, `client_secret = env("CLIENT_SECRET")`, `token_url = "https://auth.test/token"`}
		w.policy(oauthPolicy(append(client, `grant = "device_code"`, `device_url = "https://auth.test/device/auth"`, `scopes = ["openid", "read"]`)...))
		p, page := s.beginLogin("--no-browser")
		w.eventually("postern has been told to wait", func() bool { return s.taken() != "" })
		s.visit(page)
		p.wait().succeeds()
		w.inside(askAPI).prints("openid read")

		w.policy(oauthPolicy(append(client, `grant = "authorization_code"`, `authorization_url = "https://auth.test/auth"`,
			`redirect_url = "http://localhost:8976/back"`, `scopes = ["openid", "write"]`)...))
		p, page = s.beginLogin("--no-browser")
		w.postern("login", "crm").exits(1).says("can't wait for the browser", "address already in use")
		s.taken()
		w.outside("curl -sS 'http://localhost:8976/back?code=planted&state=guessed'").says("not the log-in that postern is waiting for")
		s.wantTaken("")
		if text := s.visit(page); !strings.Contains(text, "postern has the answer") {
			w.Errorf("the browser shows %q", text)
		}
		p.wait().succeeds()
		w.inside(askAPI).prints("openid write")
	})
}

func TestOAuthForAnMCPServer(t *testing.T) {
	eachUser(t, func(w *world) {
		s := newAuthServer(w, nil)
		// The server refuses a token that was not asked for with its name.
		w.policy(codePolicy)
		s.login()
		w.inside(askAPI + "mcp").says("the API wants a token")

		w.policy(oauthPolicy(`grant = "authorization_code"`, `resource = "https://api.test/mcp"`))
		s.loginExpired()
		w.inside(askAPI + "mcp").prints("read")
		s.wantTaken("refresh_token")
		w.postern("logout", "crm").succeeds().says("revoked")
	})
}

// An address that appears while a page loads makes Chromium drop the request.
func TestTheTestNetworkGainsNoAddressLater(t *testing.T) {
	t.Parallel()
	newWorld(t, false).outside("cat /proc/net/if_inet6 /proc/net/dev").says("near").omits("fe80")
}
