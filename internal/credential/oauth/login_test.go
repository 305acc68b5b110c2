package oauth

import (
	"crypto"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net/http"
	"strings"
	"testing"
)

const (
	endpoints = `"token_endpoint":"URL/token","authorization_endpoint":"URL/auth","registration_endpoint":"URL/register"`
	withPKCE  = endpoints + `,"code_challenge_methods_supported":["S256"]`
)

func TestDiscoveryAndTheBrowsersAnswer(t *testing.T) {
	const (
		issuer   = `grant = "authorization_code"; issuer = "URL/realm"`
		mcp      = `grant = "authorization_code"; resource = "URL/mcp"`
		rfc8414  = "/.well-known/oauth-authorization-server"
		rfc9728  = "/.well-known/oauth-protected-resource"
		realm    = `{"issuer":"URL/realm",` + withPKCE + `}`
		resource = `{"resource":"URL/mcp","authorization_servers":["URL/realm"]}`
	)
	type pages = map[string]string
	for name, c := range map[string]struct {
		block       string
		pages       pages
		query, want string
	}{
		"RFC 8414":           {issuer, pages{rfc8414 + "/realm": realm}, "code=c&iss=URL/realm", ""},
		"OpenID":             {issuer, pages{"/realm/.well-known/openid-configuration": realm, "/": "<html>"}, "code=c", ""},
		"no metadata":        {issuer, nil, "", "publishes no OAuth metadata"},
		"another issuer":     {issuer, pages{"/": `{"issuer":"URL/made-up",` + withPKCE + `}`}, "", "another issuer"},
		"plain HTTP":         {issuer, pages{"/": `{"issuer":"URL/realm","token_endpoint":"http://made-up.example/"}`}, "", "not https"},
		"no page":            {issuer, pages{"/": `{"issuer":"URL/realm","token_endpoint":"URL/token"}`}, "", "set authorization_url"},
		"no registration":    {issuer, pages{"/": strings.Replace(realm, "registration", "x", 1)}, "", "set client_id"},
		"weak PKCE":          {issuer, pages{"/": strings.Replace(realm, "S256", "plain", 1)}, "", "PKCE"},
		"another's code":     {issuer, pages{"/": realm}, "code=c&iss=https://made-up.example", "as its issuer"},
		"a promised iss":     {issuer, pages{"/": `{"authorization_response_iss_parameter_supported":true,` + realm[1:]}, "code=c", "as its issuer"},
		"refused":            {issuer, pages{"/": realm}, "error=access_denied&error_description=made-up", "refused the log-in (access_denied)"},
		"no code":            {issuer, pages{"/": realm}, "", "no code"},
		"MCP":                {mcp, pages{rfc9728 + "/mcp": resource, rfc8414 + "/realm": realm}, "code=c", ""},
		"MCP at the root":    {mcp, pages{rfc9728: strings.Replace(resource, "/mcp", "", 1), rfc8414 + "/realm": realm}, "code=c", ""},
		"MCP its own issuer": {mcp, pages{rfc8414: `{"issuer":"URL/",` + withPKCE + `}`}, "code=c", ""},
		"MCP without PKCE":   {mcp, pages{rfc8414: `{"issuer":"URL",` + endpoints + `}`}, "", "PKCE"},
		"another resource":   {mcp, pages{rfc9728: strings.Replace(resource, "URL/mcp", "https://made-up.example", 1)}, "", "another resource"},
	} {
		t.Run(name, func(t *testing.T) {
			b := newBench(t)
			b.mux.Handle("/register", b.json(http.StatusCreated, `{"client_id":"new","client_secret":"s","token_endpoint_auth_method":"client_secret_post"}`))
			for path, text := range c.pages {
				b.mux.Handle(path, b.json(http.StatusOK, text))
			}
			page, err := b.login(c.block, c.query)
			if b.wantError(err, c.want); c.want != "" {
				b.requests(0)
				return
			}
			form := b.requests(1)
			sum := sha256.Sum256([]byte(form.Get("code_verifier")))
			if page.Get("code_challenge") != base64.RawURLEncoding.EncodeToString(sum[:]) || form.Get("client_secret") != "s" ||
				form.Get("resource") != page.Get("resource") || form.Has("resource") != (c.block == mcp) {
				t.Errorf("asked for %v, and then %v", page, form)
			}
		})
	}
}

func TestURLsThatAServerNames(t *testing.T) {
	for named, fine := range map[string]bool{
		"https://b.example/a?b=c": true, "http://b.example/": false, "file:///etc/passwd": false, "--flag": false,
		"https://b.example/\x1b[2J": false, "https://me@b.example/": false, "https:///": false,
		"http://127.0.0.1/": false, "https://LOCALHOST./": false, "https://a.localhost/": false, "https://[::ffff:127.0.0.1]/": false, "https://0.0.0.0/": false,
	} {
		if err := checkNamed("https://a.example", named); (err == nil) != fine {
			t.Errorf("%q: %v", named, err)
		}
	}
}

func TestChallengeParameters(t *testing.T) {
	for header, want := range map[string]string{
		`Bearer scope="a b"`:                            "a b",
		`Basic realm=x, Bearer Scope = a, error=b`:      "a",
		`Bearer realm="scope=\"no\", ", scope="a\\b"`:   `a\b`,
		`Bearer other_scope="no", error="scope=no"`:     "",
		`Bearer scope="unended`:                         "",
		`Negotiate dG9rZW4=, Bearer realm="", scope=ok`: "ok",
	} {
		if got := parameter(header, "scope"); got != want {
			t.Errorf("%s: got %q", header, got)
		}
	}
}

func TestDeviceFlowOutlastsAHiccup(t *testing.T) {
	b := newBench(t)
	b.mux.Handle("/device", b.json(http.StatusOK, `{"device_code":"d","user_code":"AB CD","verification_url":"URL/page","interval":1,"expires_in":600}`))
	const block = `grant = "device_code"; token_url = "URL/token"; device_url = "URL/device"; client_id = "app"`
	b.answerWith(func(w http.ResponseWriter, _ *http.Request) {
		b.answerWith(nil)
		w.WriteHeader(http.StatusBadGateway)
	})
	_, err := b.login(block, "")
	b.must(err)
	b.answerWith(b.json(http.StatusBadRequest, `{"error":"access_denied"}`))
	_, err = b.login(block, "")
	b.wantError(err, "access_denied")
	b.gets(b.keeper(block), "access-2")
}

func TestLogoutSendsASecretOnlyToItsOwnServer(t *testing.T) {
	b := newBench(t)
	const block = codeBlock + `; client_secret = env("SECRET"); revocation_url = "URL/revoke"`
	got := make(chan string, 2)
	b.mux.HandleFunc("/revoke", func(_ http.ResponseWriter, r *http.Request) {
		_, password, _ := r.BasicAuth()
		got <- r.FormValue("token_type_hint") + " " + password
	})
	for edited, want := range map[string]string{block: "made-up-secret", strings.ReplaceAll(block, "URL/", "URL/other/"): ""} {
		_, err := b.login(block, "code=c")
		b.must(err)
		out, err := b.client(edited).Logout(t.Context())
		b.must(err)
		b.must(out.NotRevoked)
		if first, second := <-got, <-got; first != "refresh_token "+want || second != "access_token "+want {
			t.Errorf("got %q and %q", first, second)
		}
	}
}

func TestGoogleServiceAccount(t *testing.T) {
	b := newBench(t)
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	b.must(err)
	der, err := x509.MarshalPKCS8PrivateKey(key)
	b.must(err)
	const block = `grant = "jwt_bearer"; token_url = "URL/token"; private_key = env("KEY"); scopes = ["a", "b"]`
	b.env = append(b.env, fmt.Sprintf(`KEY={"type":"service_account","client_email":"robot@example.com","private_key_id":"k1",
		"token_uri":"%s/elsewhere","private_key":%q}`, b.url, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der})))
	b.gets(b.keeper(block), "access-1")

	form := b.requests(1)
	parts := strings.Split(form.Get("assertion"), ".")
	decode := func(part string) []byte {
		data, err := base64.RawURLEncoding.DecodeString(part)
		b.must(err)
		return data
	}
	sum := sha256.Sum256([]byte(parts[0] + "." + parts[1]))
	b.must(rsa.VerifyPKCS1v15(&key.PublicKey, crypto.SHA256, sum[:], decode(parts[2])))
	var claims map[string]any
	b.must(json.Unmarshal(decode(parts[1]), &claims))
	if string(decode(parts[0])) != `{"alg":"RS256","kid":"k1","typ":"JWT"}` || len(form) != 2 ||
		claims["iss"] != "robot@example.com" || claims["scope"] != "a b" || claims["aud"] != b.url+"/token" || claims["sub"] != nil {
		t.Errorf("sent %v, with %s and %v", form, decode(parts[0]), claims)
	}

	for file, want := range map[string]string{
		`{"type":"authorized_user","refresh_token":"made-up"}`:                  "another program's refresh token",
		`{"type":"service_account","client_email":"a","private_key":"made-up"}`: "must be an RSA or P-256 private key",
		`{made-up`: "not the key file",
		`made-up`:  "needs client_id",
	} {
		b.env = append(b.env, "KEY="+file)
		b.fails(b.keeper(block), want)
	}
	b.requests(1)
}

func TestAnExchangeThatNarrowsNothingIsRefused(t *testing.T) {
	b := newBench(t)
	b.answerWith(b.json(http.StatusOK, `{"access_token":"made-up-secret"}`))
	b.fails(b.keeper(`grant = "token_exchange"; token_url = "URL/token"; subject_token = env("SECRET")`), "gave the broad token back")
}

func TestNobodyIsAskedToLogInWhileTheStoreCantBeWritten(t *testing.T) {
	b := newBench(t)
	b.breakStore()
	page, err := b.login(codeBlock, "code=c")
	if b.wantError(err, "can't write to the secret store"); page != nil {
		t.Error("the page was shown")
	}
}

func TestLogoutSendsNoTokenToAnotherResourcesServer(t *testing.T) {
	for resource, want := range map[string]string{
		"https://old.example.com/mcp": "", "https://new.example.com/mcp": ErrNoRevocation.Error(),
	} {
		t.Run(resource, func(t *testing.T) {
			b := newBench(t)
			const old = `grant = "authorization_code"; resource = "https://old.example.com/mcp"`
			r := b.client(old).newRecord(secrets{})
			r.Server.Resource, r.AccessToken = "https://old.example.com", "old"
			b.write(old, r)
			out, err := b.client(`grant = "authorization_code"; revocation_url = "URL/token"; resource = "` + resource + `"`).Logout(t.Context())
			b.must(err)
			b.wantError(out.NotRevoked, want)
		})
	}
}
