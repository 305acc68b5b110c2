//go:build linux

package tokens

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"testing"

	"github.com/postern/postern/internal/test/e2e"
	"github.com/postern/postern/internal/test/testnet"
)

const (
	zitadelDir    = e2e.ToolsDir + "/zitadel-oidc"
	zitadelHost   = "localhost:9998"
	zitadelIssuer = "http://" + zitadelHost + "/"
)

// A zitadel is the example server of zitadel/oidc, unchanged, on the world's loopback.
// Its clients and their secrets are built in. The API at api.test prints what it says of each token.
type zitadel struct {
	*e2e.World
	client *http.Client
}

func newZitadel(w *e2e.World) *zitadel {
	w.Helper()
	if _, err := os.Stat(zitadelDir + "/VERSION"); err != nil {
		testnet.Skip(w.TB, "the example server of zitadel/oidc is not installed")
	}
	// Only an admin's token can be exchanged.
	users := w.Dir + "/users.json"
	w.Write(users, `{"service": {"ID": "service"}, "sid1": {"ID": "sid1", "IsAdmin": true, "Email": "ada@example.com", "Phone": "555"}}`)
	server := w.Command("env", "USERS_FILE="+users, zitadelDir+"/server")
	server.Cancel, server.WaitDelay = nil, 0 // it outlasts e2e.Timeout, and is ended below
	w.Start(server)
	w.Cleanup(func() { _ = server.Process.Kill(); _ = server.Wait() })

	z := &zitadel{w, &http.Client{Transport: &http.Transport{
		DisableKeepAlives: true,
		DialContext:       func(context.Context, string, string) (net.Conn, error) { return w.Net.DialNear("127.0.0.1:9998") },
	}}}
	w.Eventually("the server answers", func() bool { return z.ask("", "healthz", nil) != nil })
	w.Net.Mux.HandleFunc("api.test/", func(w http.ResponseWriter, r *http.Request) {
		token := strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")
		switch user := z.ask("", "userinfo", url.Values{"access_token": {token}}); {
		case user["sub"] == nil:
			http.Error(w, "the API wants a token", http.StatusUnauthorized)
		case r.URL.Path == "/scope":
			// The server tells the client api only of a token that has it as an audience.
			fmt.Fprintln(w, z.ask("api:secret@", "oauth/introspect", url.Values{"token": {token}})["scope"])
		default:
			fmt.Fprintln(w, user["sub"], user["email"], user["phone_number"])
		}
	})
	return z
}

// ask posts a form as login, which is empty or "ID:SECRET@". A failure gives no fields.
func (z *zitadel) ask(login, path string, form url.Values) (answer map[string]any) {
	if resp, err := z.client.PostForm("http://"+login+zitadelHost+"/"+path, form); err == nil {
		defer resp.Body.Close()
		_ = json.NewDecoder(resp.Body).Decode(&answer)
	}
	return answer
}

func TestOAuthJWTBearerAtZitadel(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		newZitadel(w)
		w.Write("~/keys/service", w.Read(zitadelDir+"/service-key1.pem"))
		newSigningKey(w, "~/keys/stranger")
		signWith := func(file string, more ...string) e2e.Result {
			w.Policy(oauthPolicy(append(more, `grant = "jwt_bearer"`, `issuer = "`+zitadelIssuer+`"`, `client_id = "service"`,
				`scopes = ["openid"]`, `key_id = "key1"`, `private_key = file("~/keys/`+file+`")`)...))
			return w.Inside(askAPI)
		}
		const audience = `audience = "` + zitadelIssuer + `"`
		w.Outside(askAPI).Says("the API wants a token")
		signWith("service").Says(zitadelHost+" answered", "set audience")
		signWith("stranger", audience).Says(zitadelHost + " answered").Omits("set audience")
		signWith("service", audience).Prints("service <nil> <nil>")
	})
}

func TestOAuthTokenExchangeAtZitadel(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		z := newZitadel(w)
		broad, _ := z.ask("sid1:verysecret@", "oauth/token", url.Values{"grant_type": {"client_credentials"}, "scope": {"openid email phone"}})["access_token"].(string)
		w.Env = append(w.Env, "BROAD="+broad, "CLIENT_SECRET=secret")
		const withBroad = askAPI + ` -H "Authorization: Bearer $BROAD"`
		w.Outside(withBroad).Prints("sid1 ada@example.com 555")

		w.Policy(oauthPolicy(`grant = "token_exchange"`, `issuer = "`+zitadelIssuer+`"`, `client_id = "web"`, `client_secret = env("CLIENT_SECRET")`,
			`subject_token = env("BROAD")`, `audience = "api"`, `scopes = ["openid", "email"]`))
		w.Inside(askAPI).Prints("sid1 ada@example.com <nil>")
		w.Inside(askAPI + "scope").Prints("openid email")
		w.Inside("env").Succeeds().Omits(broad)
		w.Outside("BROAD=someone-elses " + e2e.Binary() + " run -- " + askAPI).Says("invalid_request").Omits("someone-elses")

		// That failure has left the token in the store. The broad one is not postern's to revoke.
		w.Postern("logout", "crm").Succeeds().Says("revoked and forgot")
		w.Outside(withBroad).Prints("sid1 ada@example.com 555")
	})
}
